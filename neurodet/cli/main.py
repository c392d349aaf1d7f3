"""The `neurodet` command. A user's mistake ends in one line and a non-zero exit."""

import os
import sys

import typer

from neurodet.cli import analysing, building, detecting
from neurodet.errors import NeurodetError, enough_memory
from neurodet.text import printable

app = typer.Typer(
    help="YOLO detectors as exact integer spiking networks, for Lava and Loihi.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    *(analysing.demo, building.train, building.convert, building.export),
    *(detecting.run, detecting.evaluate),
    *(analysing.verify, analysing.energy, analysing.inspect, analysing.report),
):
    app.command("eval" if command is detecting.evaluate else None)(command)


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")  # its failures become our own one line
    try:
        with enough_memory():
            arguments = sys.argv[1:] or ["--help"]
            sys.exit(app(arguments, prog_name="neurodet", standalone_mode=False))
    except typer.Abort, KeyboardInterrupt:
        sys.exit(130)
    except (NeurodetError, OSError) as error:
        sys.exit(f"error: {printable(' '.join(str(error).splitlines()))}")
    except Exception as error:
        if not hasattr(error, "format_message"):  # which Typer's usage errors have
            raise
        print(f"error: {error.format_message()}", file=sys.stderr)
        sys.exit(2)
