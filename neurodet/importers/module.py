"""Importing a `torch.nn.Module`, by tracing it to ONNX."""

import copy
import logging
import warnings
from collections.abc import Sequence
from contextlib import redirect_stderr
from io import StringIO
from typing import Any

import onnx
import torch
from torch import nn

from neurodet.errors import NeurodetError
from neurodet.graph.size import Size
from neurodet.importers.onnx.model import import_onnx
from neurodet.nn.detector import Detector
from neurodet.text import first_line


def import_module(module: Any, names: Sequence[str] | None, size: Size | None) -> Detector:
    """The module is to map pixels from 0 to 1 to one or more maps. It is left as it is."""
    if size is None:
        raise NeurodetError("a module does not record its input size: add `size=`")
    twin = copy.deepcopy(module).cpu().float().eval()
    model = _traced(twin, _example(twin, size))
    if own := getattr(module, "names", None):
        model.metadata_props.add(key="names", value=repr(own))
    return import_onnx(model, names, size, "rgb", numbers_will_do=True)


@torch.no_grad()
def _example(module: nn.Module, size: Size) -> torch.Tensor:
    """An RGB image, or else one with as many channels as the first convolution takes."""
    first = next((each for each in module.modules() if isinstance(each, nn.Conv2d)), None)
    failures = []
    for channels in dict.fromkeys([3, first.in_channels if first else 3, 1]):
        try:
            module(example := torch.zeros(1, channels, size.height, size.width))
        except Exception as error:
            failures.append(error)
        else:
            return example
    raise NeurodetError(f"the module fails on an image of size {size}: {first_line(failures[0])}")


def _traced(module: nn.Module, example: torch.Tensor) -> onnx.ModelProto:
    logger = logging.getLogger("torch.onnx")
    level, logger.level = logger.level, logging.CRITICAL
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()):
            program = torch.onnx.export(module, (example,), verbose=False)
    except torch.onnx.OnnxExporterError as error:
        cause = first_line(error.__cause__ or error)
        raise NeurodetError(f"PyTorch cannot trace the module: {cause}") from error
    finally:
        logger.setLevel(level)
    assert program
    return program.model_proto
