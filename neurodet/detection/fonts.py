"""A font that has the letters of a caption."""

from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path

from PIL import ImageFont

DEJAVU = Path(str(find_spec("matplotlib").origin)).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf"  # type: ignore[union-attr]
"""Matplotlib's own font, which has the Latin, Greek and Cyrillic letters."""


def lettering(text: str, size: int) -> tuple[str, ImageFont.FreeTypeFont]:
    """The text with its font. Letters that no installed font has are spelled as escapes."""
    unusual = frozenset(letter for letter in text if not letter.isascii())
    if file := _file_with(unusual):
        return text, _font(file, size)
    return text.encode("ascii", "backslashreplace").decode(), _font(str(DEJAVU), size)


@lru_cache(32)
def _font(file: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(file, size)


@cache
def _file_with(letters: frozenset[str]) -> str | None:
    if not letters:
        return str(DEJAVU)
    from matplotlib import font_manager

    installed = (font.fname for font in font_manager.fontManager.ttflist)
    for file in (str(DEJAVU), *sorted(set(installed))):
        # Matplotlib's last resort "has" every letter, as a box.
        if "LastResort" not in file and Path(file).exists():
            face = font_manager.get_font(file)
            if all(face.get_char_index(ord(letter)) for letter in letters):
                return file
    return None
