"""Arguments that several commands take. Their defaults are the library's, by a test."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

ModelFile = Annotated[
    Path,
    Argument(
        metavar="MODEL", help="A .net or .onnx file, a checkpoint, a YOLO .pt or Darknet .weights."
    ),
]
NetFile = Annotated[Path, Argument(metavar="FILE", help="An exported .net file.")]
Data = Annotated[
    Path, Option(help="A data.yaml, an obj.data, a COCO JSON file, or a labelled folder.")
]
Images = Annotated[Path, Option(help="A data set, or a plain folder of images.")]
Split = Annotated[str, Option(help="The part of the data to use: train, val, test or holdout.")]
Cfg = Annotated[Path | None, Option(help="The Darknet cfg, if it is not beside the weights.")]
Names = Annotated[
    Path | None, Option(help="Class names, one a line, if they are not beside the weights.")
]
Activation = Annotated[
    Literal["leaky", "relu", "silu"] | None,
    Option(help="What a bare state dict was trained with."),
]
Pixels = Annotated[
    Literal["rgb", "bgr", "rgb255", "bgr255"] | None,
    Option(help="What an ONNX model takes: from 0 to 1, or to 255."),
]
Force = Annotated[
    bool, Option("--force", help="Replace a file that is not this command's own earlier output.")
]
ForceResult = Annotated[
    bool,
    Option("--force", help="Replace a file that is not its own output, or write a useless result."),
]
Json = Annotated[bool, Option("--json", help="Print JSON alone.")]

Backend = Annotated[
    Literal["native", "lava", "netx", "loihi", "numpy", "torch"] | None,
    Option(help="What runs a .net file.  [default: native]"),
]
Schedule = Annotated[
    Literal["exact", "binary", "graded", "rate"] | None,
    Option(help="How it runs through time.  [default: exact if it is plain, else binary]"),
]
Steps = Annotated[
    int | None, Option(help="T, the steps a frame of the rate schedule.  [default: L]")
]
PerLayer = Annotated[bool, Option("--per-layer", help="With lava: one Process for each layer.")]
HostLayers = Annotated[int, Option(help="With netx or loihi: the first layers to run on the host.")]

Size = Annotated[str | None, Option(metavar="N|WxH", help="The input's size, in multiples of 32.")]
Keep = Annotated[
    float | None,
    Option(help="The share of the float mAP to keep, with the fewest spikes.  [default: 0.99]"),
]
Pool = Annotated[Literal["max", "avg"] | None, Option(help="The kind of pooling.")]
Batch = Annotated[int, Option(help="Images in a step.")]
Sparsity = Annotated[float, Option(help="The penalty on synaptic operations; try 0.3 to 1.5.")]
Seed = Annotated[int, Option(help="The random seed.")]
