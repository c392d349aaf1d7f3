"""Opening any model file."""

from pathlib import Path

from neurodet.backends.model import SpikingModel
from neurodet.detection.model import Model
from neurodet.errors import NeurodetError
from neurodet.netx.file import NetFile

ModelOrPath = Model | str | Path


def load(path: str | Path, cfg: str | Path | None = None, names: str | Path | None = None) -> Model:
    """A `.net` file, our checkpoint, an upstream YOLOv7 `.pt` or Darknet `.weights`.

    `cfg` and `names` default to the files with those endings beside it. No code in it is run.
    """
    path = Path(path)
    if path.suffix.lower() in (".net", ".h5", ".hdf5"):
        return SpikingModel(NetFile.read(path))
    from neurodet.models.loading import load_detector
    from neurodet.models.runner import FloatModel

    return FloatModel(load_detector(path, cfg, names))


def opened(model: ModelOrPath) -> Model:
    return model if isinstance(model, Model) else load(model)


def spiking(model: ModelOrPath) -> SpikingModel:
    if not isinstance(found := opened(model), SpikingModel):
        raise NeurodetError("this needs a spiking network: make one with `neurodet export`")
    return found
