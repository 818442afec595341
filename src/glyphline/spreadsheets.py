"""Labels that a spreadsheet would take for a number, a date or a truth value, and rewrite."""

import re

from glyphline.text import is_formula

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_REWRITTEN = re.compile(
    rf"""(?!0$|-?[1-9]\d{{0,10}}$)  # short whole numbers come back as they were
    (?:[-+(]?[$€£¥]?[\d.,:/ -]*\d[\d.,:/ -]*(?:e[-+]?\d+|[%$€)]|[ap]m?)?
    |(?:\d+[-/ ]?)?{_MONTH}[-/ ]?\d+|\d+[-/ ]?{_MONTH}|true|false)""",
    re.VERBOSE | re.IGNORECASE,
)


def is_rewritten(cell: str) -> bool:
    return _REWRITTEN.fullmatch(cell) is not None


def kept_as_text(cell: object) -> object:
    """Text gets `'` before it if a spreadsheet would rewrite it, or run it."""
    risky = isinstance(cell, str) and (is_formula(cell) or _needs_mark(cell))
    return f"'{cell}" if risky else cell


def unmarked(cell: str) -> str:
    """Undoes what `text.unguarded` leaves of that, and a user's own `'` before a number."""
    rest = cell.removeprefix("'")
    return rest if not is_formula(cell) and (_needs_mark(rest) or rest.isdecimal()) else cell


def _needs_mark(cell: str) -> bool:
    bare = cell.lstrip("'")
    return is_rewritten(bare) or (bare != cell and bare.isdecimal())
