"""The detector as a Lava Process. Import this before Lava itself."""

from neurodet.backends.lava.compat import import_lava

import_lava()

from neurodet.backends.lava.processes.detector import SpikingDetector  # noqa: E402

__all__ = ["SpikingDetector"]
