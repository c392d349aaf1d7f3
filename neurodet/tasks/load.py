"""Opening any model file."""

from pathlib import Path

from neurodet.arguments import public
from neurodet.backends.model import SpikingModel
from neurodet.detection.model import Model
from neurodet.errors import NeurodetError
from neurodet.graph.blueprint import FloatActivation
from neurodet.integer.file import NETWORK
from neurodet.progress import note_unused
from neurodet.targets.netx.file import NetxFile

ModelOrPath = Model | str | Path


@public
def load(
    path: str | Path,
    cfg: str | Path | None = None,
    names: str | Path | None = None,
    *,
    size: int | None = None,
    activation: FloatActivation | None = None,
) -> Model:
    """A `.net` file, our checkpoint, an upstream YOLOv7 `.pt` or Darknet `.weights`.

    `cfg` and `names` default to the files with those endings beside it. `size` replaces the
    input's side, and `activation` is that of a bare state dict. No code in the file is run.
    """
    path = Path(path)
    if path.suffix.lower() in NETWORK.suffixes:
        file = NetxFile.read(path)
        file.check()
        model = SpikingModel(file)
        if size not in (None, model.blueprint.size):
            raise NeurodetError(
                f"{path} was exported at size {model.blueprint.size}: for {size}, export it again"
            )
        note_unused(path, cfg=cfg, names=names, activation=activation)
        return model
    from neurodet.importers.loading import load_detector, note_far_size
    from neurodet.nn.model import TorchModel

    detector = load_detector(path, cfg, names, size, activation)
    note_far_size(detector, path, "`eval` can tell")
    return TorchModel(detector)


def opened(model: ModelOrPath) -> Model:
    return model if isinstance(model, Model) else load(model)


def spiking(model: ModelOrPath) -> SpikingModel:
    if not isinstance(found := opened(model), SpikingModel):
        raise NeurodetError("this needs a spiking network: make one with `neurodet export`")
    return found
