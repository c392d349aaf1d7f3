"""What the experiment scripts share."""

import neurodet


def print_table(header, rows):
    """Print a Markdown table, ready for the docs."""
    print("| " + " | ".join(header) + " |\n|" + "---|" * len(header))
    for row in rows:
        cells = (f"{value:.3f}" if isinstance(value, float) else str(value) for value in row)
        print("| " + " | ".join(cells) + " |", flush=True)
    print()


def exported(checkpoint):
    """The integer network of a checkpoint, written beside it."""
    return neurodet.load(neurodet.export(checkpoint, checkpoint.with_suffix(".net")).path)
