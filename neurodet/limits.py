"""The largest inputs that neurodet accepts."""

from neurodet.errors import NeurodetError

IMAGE_PIXELS = 120_000_000
INPUT_SIDE = 4096
LEVELS = 63  # a 2x2 sum of counts has to fit a byte
COUNT = 127  # of a signed staircase, either way
INPUT_CHANNELS = 16
FORMULA_TERMS = 256
STEPS = 4096
CLASSES = 100_000
NODES = 1000
WINDOW = 64
JOINED_CHANNELS = 1_000_000
WEIGHTS = 200_000_000
FILE_BYTES = 2 * 2**30
NEURONS = 1_000_000_000  # the engine addresses one image's spikes with 32 bits


def check(name: str, value: int, limit: int, least: int = 1) -> None:
    """Refuse a value outside least..limit."""
    if not least <= value <= limit:
        raise NeurodetError(f"{name} must be from {least:,} to {limit:,}, not {value:,}")


def check_reach(what: str, layer: str, reach: int, limit: int, whose: str = "any backend") -> None:
    """Refuse a layer in which some input could overflow an integer."""
    if reach > limit:
        raise NeurodetError(
            f"the {what} of layer {layer} can reach {reach:,}, "
            f"and the limit for {whose} is {limit:,}"
        )


def check_side(side: int) -> None:
    """Refuse an input side that the detectors' grids cannot tile."""
    check("the input size", side, INPUT_SIDE, least=32)
    if side % 32:
        raise NeurodetError(f"the input size must be a multiple of 32, not {side}")


def check_version(version: int, newest: int) -> None:
    if version > newest:
        raise NeurodetError(
            f"it has format version {version}, and this neurodet reads up to {newest}: "
            "upgrade neurodet"
        )
