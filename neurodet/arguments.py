"""Checking a Python call against its signature, so that a slip says what to write instead."""

import difflib
import inspect
import os
import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import wraps
from numbers import Integral, Real
from pathlib import Path
from types import GeneratorType, NoneType, UnionType
from typing import Any, Literal, Protocol, get_args, get_origin, runtime_checkable

from neurodet.errors import NeurodetError, enough_memory

SYNONYMS = (
    {"confidence", "conf", "conf_thres", "threshold"},
    {"iou", "iou_thres", "nms"},
    {"size", "imgsz", "img_size"},
    {"rate", "lr", "lr0", "learning_rate"},
    {"out", "output", "project", "save", "save_dir"},
    {"images", "image", "source"},
    {"backend", "device"},
    {"steps", "T", "timesteps"},
    {"levels", "L"},
    {"init", "weights", "checkpoint", "model"},
)
"""Our keywords, with what other tools call them."""
ACCEPTED: dict[Any, Any] = {int: Integral, float: Real, Path: os.PathLike}
WORDS = {NoneType: "None", bool: "True or False", int: "a whole number", float: "a number"}


@runtime_checkable
class TorchModule(Protocol):
    """A `torch.nn.Module`, known without importing PyTorch."""

    def named_modules(self) -> Any: ...


def public[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Make a wrong argument, or a lack of memory, a `NeurodetError`."""
    signature, title = inspect.signature(function), function.__qualname__.removesuffix(".__init__")
    types = {name: parameter.annotation for name, parameter in signature.parameters.items()}
    types.pop("self", None)

    def checked(name: str, value: Any) -> Any:
        if name == "self":
            return value
        if not _fits(value, types[name]):
            raise NeurodetError(
                f"{title}: `{name}` must be {' or '.join(dict.fromkeys(_words(types[name])))}, "
                f"not {reprlib.repr(value)}"
            )
        return value.item() if isinstance(value, Real) and hasattr(value, "item") else value

    @wraps(function)
    def call(*positional: P.args, **keywords: P.kwargs) -> R:
        for name in keywords.keys() - types.keys():
            raise NeurodetError(f"{title} has no argument `{name}`: {_advice(name, types)}")
        try:
            signature.bind(*positional, **keywords)
        except TypeError as error:
            raise NeurodetError(f"{title}: {error}; it takes {', '.join(types)}") from None
        values = map(checked, signature.parameters, positional, strict=False)
        with enough_memory():
            result = function(*values, **{k: checked(k, v) for k, v in keywords.items()})  # type: ignore[arg-type]
        return _guarded(result) if isinstance(result, GeneratorType) else result  # type: ignore[return-value]

    return call


def _guarded[R](results: Iterable[R]) -> Iterator[R]:
    with enough_memory():
        yield from results


def _advice(wrong: str, known: Mapping[str, Any]) -> str:
    synonyms = [name for group in SYNONYMS if wrong in group for name in known if name in group]
    meant = synonyms or difflib.get_close_matches(wrong, known, cutoff=0.75)
    return f"write `{meant[0]}=`" if meant else f"it takes {', '.join(known)}"


def _fits(value: Any, annotation: Any) -> bool:
    origin = get_origin(annotation) or annotation
    if origin is UnionType:
        return any(_fits(value, choice) for choice in get_args(annotation))
    if origin is Literal:
        return isinstance(value, str) and value in get_args(annotation)
    if origin is bool:
        return isinstance(value, Integral) and value in (0, 1)
    if origin is Any:
        return True
    return isinstance(value, ACCEPTED.get(origin, origin)) and not isinstance(value, bool)


def _words(annotation: Any) -> list[str]:
    origin = get_origin(annotation) or annotation
    if origin is UnionType:
        return [word for choice in get_args(annotation) for word in _words(choice)]
    if origin is Literal:
        return list(map(repr, get_args(annotation)))
    name = origin.__name__
    return [WORDS.get(origin, f"{'an' if name[0] in 'AEIOU' else 'a'} {name}")]
