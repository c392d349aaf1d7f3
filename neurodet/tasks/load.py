"""Opening any model file."""

from pathlib import Path

from neurodet.arguments import TorchModule, public
from neurodet.backends.model import SpikingModel
from neurodet.detection.model import Model
from neurodet.errors import NeurodetError
from neurodet.graph.blueprint import FloatActivation, Pixels
from neurodet.graph.size import Size, SizeLike
from neurodet.integer.file import NETWORK
from neurodet.progress import note_unused
from neurodet.targets.netx.file import NetxFile

ModelOrPath = Model | str | Path


@public
def load(
    path: str | Path | TorchModule,
    cfg: str | Path | None = None,
    names: str | Path | None = None,
    *,
    size: SizeLike | None = None,
    activation: FloatActivation | None = None,
    pixels: Pixels | None = None,
) -> Model:
    """A `.net` file, our checkpoint, an `.onnx` file, a YOLO `.pt`, Darknet `.weights` or a module.

    `cfg` and `names` default to the files with those endings beside it. `size` replaces the
    input's, `activation` is that of a bare state dict, and `pixels` is what an ONNX model takes.
    No code in a file is run.
    """
    if (
        not isinstance(path, TorchModule)
        and (path := Path(path)).suffix.lower() in NETWORK.suffixes
    ):
        file = NetxFile.read(Path(path))
        file.check()
        model = SpikingModel(file)
        if size is not None and Size.of(size) != model.blueprint.size:
            raise NeurodetError(
                f"{path} was exported at size {model.blueprint.size}: for {size}, export it again"
            )
        note_unused(path, cfg=cfg, names=names, activation=activation, pixels=pixels)
        return model
    from neurodet.importers.loading import load_detector, name_of, note_far_size
    from neurodet.nn.model import TorchModel

    detector = load_detector(path, cfg, names, size, activation, pixels)
    note_far_size(detector, name_of(path), "`eval` can tell")
    return TorchModel(detector)


def opened(model: ModelOrPath) -> Model:
    return model if isinstance(model, Model) else load(model)


def spiking(model: ModelOrPath) -> SpikingModel:
    if not isinstance(found := opened(model), SpikingModel):
        raise NeurodetError("this needs a spiking network: make one with `neurodet export`")
    return found
