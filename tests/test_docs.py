"""The manual's examples and the notebooks run as they stand."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
import typer
from nbclient import NotebookClient

from neurodet.cli.main import app
from tests.conftest import ROOT

PAGES = [ROOT / "README.md", ROOT / "models" / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMANDS = typer.main.get_command(app).commands


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())


@pytest.fixture(scope="module")
def after_demo(tmp_path_factory):
    """A folder in which the demo has run, as the examples assume."""
    import neurodet

    folder = tmp_path_factory.mktemp("docs")
    neurodet.demo(folder / "runs" / "demo")
    return folder


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python_examples_run(page, after_demo):
    script = after_demo / f"example_{page.stem}.py"
    script.write_text("\n".join(blocks(page, "python")))
    subprocess.run([sys.executable, script], cwd=after_demo, check=True, timeout=400)


def test_commands_on_the_demos_files_run_and_the_others_parse(cli, after_demo, monkeypatch):
    monkeypatch.chdir(after_demo)
    text = "".join(block for page in PAGES for block in blocks(page, "sh")).replace("\\\n", "")
    lines = [
        shlex.split(line, True)[1:] for line in text.splitlines() if line.startswith("neurodet ")
    ]
    runnable = [line for line in lines if line[1:2] == ["runs/demo/synthetic.net"]]
    assert len(runnable) >= 5
    for name, *arguments in lines:
        COMMANDS[name].make_context(name, arguments)
    for line in runnable:
        assert cli(*line)[0] == 0, line


def test_links_lead_somewhere():
    links = [
        (p, link) for p in PAGES for link in re.findall(r"\]\((?!http|#)([^)#]+)", p.read_text())
    ]
    assert links and not [
        (page.name, link) for page, link in links if not (page.parent / link).exists()
    ]


@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda p: p.stem)
def test_a_notebook_runs_and_shows_pictures(path, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    (folder := tmp_path / "notebooks").mkdir()
    notebook = nbformat.read(path, 4)
    NotebookClient(notebook, timeout=400, resources={"metadata": {"path": folder}}).execute()
    shown = [
        output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])
    ]
    assert any("image/png" in data for data in shown)
