"""Finding the installed fonts that have a text's symbols."""

from contextlib import suppress
from functools import cache
from itertools import groupby

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font
from PIL import ImageFont

_DEFAULT_FAMILY = "DejaVu Sans Mono"  # comes with Matplotlib


@cache
def font_with(symbol: str) -> font_manager.FontEntry | None:
    """An installed font that has `symbol`, if there is one."""
    for fonts in (_fonts, _fonts_with_new_ones):
        for font in fonts():
            if ord(symbol) in _code_points(font.fname):
                return font
    return None


def drawable(text: str) -> str:
    """`text` with code points for what no installed font has."""
    return "".join(s if font_with(s) else f"<{ord(s):04X}>" for s in text)


def font_runs(text: str, size: int) -> list[tuple[str, ImageFont.FreeTypeFont]]:
    """The stretches of `text` that share a font, left to right, as the model reads them."""
    return [("".join(run), _font(file, size)) for file, run in groupby(text, _font_file) if file]


@cache
def _font(file: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(file, size, layout_engine=ImageFont.Layout.BASIC)


def _font_file(symbol: str) -> str | None:
    return font.fname if (font := font_with(symbol)) else None


@cache
def _fonts() -> list[font_manager.FontEntry]:
    # Matplotlib's own "Last Resort" font has a placeholder box for everything.
    fonts = [font for font in font_manager.fontManager.ttflist if "Last Resort" not in font.name]
    return sorted(
        fonts,
        key=lambda f: (f.name != _DEFAULT_FAMILY, f.style != "normal", f.weight != 400, f.name),
    )


@cache
def _fonts_with_new_ones() -> list[font_manager.FontEntry]:
    """Matplotlib lists the fonts once, and never notices one that is installed later."""
    listed = {font.fname for font in font_manager.fontManager.ttflist}
    for file in sorted(set(font_manager.findSystemFonts()) - listed):
        with suppress(OSError, RuntimeError):  # not every font file can be drawn with
            font_manager.fontManager.addfont(file)
    _fonts.cache_clear()
    return _fonts()


@cache
def _code_points(font_file: str) -> frozenset[int]:
    try:
        return frozenset(FT2Font(font_file).get_charmap())
    except (OSError, RuntimeError):  # removed since Matplotlib listed it
        return frozenset()
