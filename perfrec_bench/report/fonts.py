"""Font fallback, so that no character in a figure is rendered as a missing-glyph box."""

from functools import cache
from pathlib import Path

import matplotlib
from anyascii import anyascii
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text

BUNDLED_FAMILY = "DejaVu Sans"
_REGULAR_WEIGHT = 400
_CONTROL_CHARACTERS = {code: " " for code in (*range(32), 127) if chr(code) != "\n"}


def apply_font_fallback(figure: Figure) -> None:
    """Add the installed fonts that each text of `figure` needs, and transliterate what no font covers."""
    for text in figure.findobj(Text):
        content = text.get_text()
        if content.isascii() and content.isprintable():
            continue
        families = list(text.get_fontfamily())
        replacements = dict(_CONTROL_CHARACTERS)
        for character in content:
            if character.isascii():
                continue
            family = _find_font_family(character)
            if family is None:
                replacements[ord(character)] = anyascii(character) or "?"
            elif family not in families:
                families.append(family)
        text.set_fontfamily(families)
        text.set_text(content.translate(replacements))


@cache
def _find_font_family(character: str) -> str | None:
    """Return a font family with a glyph for `character`: the bundled one if possible, or None."""
    fonts = sorted(
        font_manager.fontManager.ttflist, key=lambda font: (font.name != BUNDLED_FAMILY, font.name)
    )
    for font in filter(_is_text_font, fonts):
        if font_manager.get_font(font.fname).get_char_index(ord(character)):
            return font.name
    return None


def _is_text_font(font: font_manager.FontEntry) -> bool:
    """Exclude Matplotlib's math fonts, and Last Resort, which has a box for every character."""
    path = Path(font.fname)
    is_regular = font.style == "normal" and font.weight == _REGULAR_WEIGHT
    is_math_font = path.is_relative_to(matplotlib.get_data_path()) and font.name != BUNDLED_FAMILY
    is_last_resort = "lastresort" in font.name.lower().replace(" ", "")
    return is_regular and not is_math_font and not is_last_resort and path.is_file()
