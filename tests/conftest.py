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

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def assets():
    """The folder of third-party weights and data that `NEURODET_ASSETS` names."""
    folder = Path(os.environ.get("NEURODET_ASSETS", ROOT.parent / "shared"))
    if not (folder / "weights").is_dir():
        pytest.skip("set NEURODET_ASSETS to a folder of third-party weights and data")
    return folder
