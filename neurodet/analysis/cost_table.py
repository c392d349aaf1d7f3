"""Reading a user's own prices."""

import math
import re
from dataclasses import fields
from pathlib import Path

import yaml

from neurodet.analysis.prices import Prices
from neurodet.errors import NeurodetError, reading
from neurodet.text import read_table, read_text


def read_prices(path: Path) -> Prices:
    """A table of items and picojoules: a YAML or JSON mapping, or a CSV file."""
    with reading(path, "cost table"):
        if path.suffix.lower() in (".yaml", ".yml", ".json"):
            rows = list(yaml.load(read_text(path), yaml.BaseLoader).items())
        else:
            rows = _priced(read_table(path))
        items, table = [field.name for field in fields(Prices)], {}
        for name, text in rows:
            item = name.strip().lower()
            if item not in items or item in table:
                raise NeurodetError(f"{name!r} is repeated, or is not one of {', '.join(items)}")
            table[item] = _picojoules(item, text)
        if not (table["ann_mac"] and table["synaptic_op"]):
            raise NeurodetError("ann_mac and synaptic_op must be above zero")
        return Prices(**{"graded_op": table["ann_mac"], "pixel_mac": table["ann_mac"]} | table)


def _priced(rows: list[list[str]]) -> list[tuple[str, str]]:
    """The `item` and `pj` columns below such a header, or else the first two."""
    if odd := [row for row in rows if len(row) > len(rows[0]) > 1]:
        raise NeurodetError(f"{odd[0]} has too many cells: write decimals with a point")
    item, price = 0, 1
    for number, row in enumerate(rows):
        if "item" in (names := [cell.strip().lower() for cell in row]):
            item = names.index("item")
            price, rows = names.index("pj") if "pj" in names else item + 1, rows[number + 1 :]
            break
    else:
        if odd := [row for row in rows if "".join(row[2:]).strip()]:
            raise NeurodetError(f"without an item,pj header, {odd[0]} has too many cells")
    if odd := [row for row in rows if len(row) <= max(item, price)]:
        raise NeurodetError(f"each row needs an item and a price, not {odd[0]}")
    return [(row[item], row[price]) for row in rows]


def _picojoules(item: str, text: str) -> float:
    if re.fullmatch(r"\s*[1-9]\d{0,2},\d{3}\s*", text):
        raise NeurodetError(f"{item} is {text}, which could be thousands or a decimal: use a point")
    if not 0 <= (value := float(text.replace(",", "."))) < math.inf:
        raise NeurodetError(f"{item} must be zero or more picojoules, not {text}")
    return value
