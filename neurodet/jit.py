"""Compiling with numba, with a cache wherever one can be written."""

import hashlib
from collections.abc import Callable
from importlib.resources.abc import Traversable
from typing import Any

from numba import njit


def cached_njit(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    def compile_lazily(function: Callable[..., Any]) -> Any:
        try:
            return njit(cache=True, **options)(function)
        except RuntimeError:  # neither the install nor a home folder can be written
            return njit(**options)(function)

    return compile_lazily


def fingerprint(package: Traversable, *settings: object) -> int:
    """A number that changes with any of a package's sources, or of the settings."""
    sources = sorted(file.read_bytes() for file in package.iterdir() if file.name.endswith(".py"))
    return int.from_bytes(hashlib.sha256(repr((sources, settings)).encode()).digest()[:7])
