import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick",
    max_examples=25,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")

# Tests run side by side, where threads that spin while they wait would starve each other.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "tests" / "fixtures"


@pytest.fixture(scope="session")
def assets():
    """The folder of third-party weights and data that `NEURODET_ASSETS` names."""
    folder = Path(os.environ.get("NEURODET_ASSETS", ROOT.parent / "shared"))
    if not (folder / "weights").is_dir():
        pytest.skip("set NEURODET_ASSETS to a folder of third-party weights and data")
    return folder


@pytest.fixture(scope="session")
def scans(tmp_path_factory):
    """A small labelled data set of synthetic scans."""
    from neurodet.showcase.scans import write_scans

    return write_scans(tmp_path_factory.mktemp("scans"), train=16, val=8)


@pytest.fixture(scope="session")
def demo_net(tmp_path_factory):
    """The bundled detector, exported."""
    import neurodet
    from neurodet.showcase.demo import CHECKPOINT

    return neurodet.export(CHECKPOINT, tmp_path_factory.mktemp("net") / "demo.net").path


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run a command in this process, and give its exit status, output and errors."""
    from neurodet.cli.main import main

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["neurodet", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        (out, errors), code = capsys.readouterr(), stop.value.code
        return (1, out, errors + code) if isinstance(code, str) else (code or 0, out, errors)

    return run
