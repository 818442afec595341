"""An installed font for each symbol of a label."""

from functools import cache

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

USUAL_FAMILY = "DejaVu Sans Mono"  # comes with Matplotlib


def drawable(text: str) -> str:
    """`text` with code points for what no installed font has."""
    return "".join(s if s == "\n" or font_with(s) else f"<{ord(s):04X}>" for s in text)


@cache
def font_with(symbol: str) -> font_manager.FontEntry | None:
    return next((font for font in _fonts() if ord(symbol) in _code_points(font.fname)), None)


@cache
def _fonts() -> list[font_manager.FontEntry]:
    # Matplotlib's own "Last Resort" font has a placeholder box for everything.
    fonts = [font for font in font_manager.fontManager.ttflist if "Last Resort" not in font.name]
    return sorted(
        fonts,
        key=lambda f: (f.name != USUAL_FAMILY, f.style != "normal", f.weight != 400, f.name),
    )


@cache
def _code_points(font_file: str) -> frozenset[int]:
    try:
        return frozenset(FT2Font(font_file).get_charmap())
    except (OSError, RuntimeError):  # removed since Matplotlib listed it
        return frozenset()
