"""Packages import one way, and the heavy libraries stay where they belong."""

import ast

import pytest

from tests.conftest import ROOT

ORDER = [
    *("errors", "limits", "text", "arguments", "files", "progress", "threads", "jit", "devices"),
    *("heads", "graph", "integer", "targets", "data", "detection", "nn", "importers"),
    *("conversion", "training", "backends"),
    *("lava", "tasks", "analysis", "showcase", "__init__", "cli", "__main__"),
]
HOMES = {
    "av": ("data/video", "data/recording"),
    "torch": (
        *(
            "devices",
            "heads",
            "nn",
            "importers",
            "conversion",
            "training",
            "tasks/train",
            "tasks/convert",
        ),
        *("backends/arrays/torch_backend", "backends/arrays/cuda"),
    ),
    "onnx": ("importers/onnx", "importers/module"),
    "triton": ("backends/arrays/cuda",),
    "lava": ("backends/lava",),
    "brian2": ("backends/brian",),
    "numba": ("jit", "heads", "detection", "nn/pooling", "backends/native"),
    "typer": ("cli",),
}
SOURCES = sorted((ROOT / "neurodet").rglob("*.py"))


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def place(path):
    return path.relative_to(ROOT / "neurodet").with_suffix("")


def test_a_lower_package_never_imports_a_higher_one():
    upward = [
        (str(place(path)), name)
        for path in SOURCES
        for name in imports(path)
        if name[0] == "neurodet"
        and ORDER.index([*name, "__init__"][1]) > ORDER.index(place(path).parts[0])
    ]
    assert not upward and len(SOURCES) > 50


@pytest.mark.parametrize("library", HOMES)
def test_a_library_is_imported_only_at_home(library):
    users = [place(p).as_posix() for p in SOURCES if any(name[0] == library for name in imports(p))]
    assert users and not [user for user in users if not user.startswith(HOMES[library])]
