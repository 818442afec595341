"""Adding to an alphabet the digits and letters that a few labels only happen to lack."""

import string
from collections import Counter

_SERIES = string.digits, string.ascii_uppercase, string.ascii_lowercase
_FEW_LABELS = 500
_MOST, _MANY = 0.6, 0.3  # of a series
_RARE = 2  # where one symbol came so seldom, another may well not have come at all


def missing_symbols(seen: Counter[str], labels: int) -> str:
    """Not for a set such as A to F, which every label draws on and none goes beyond."""
    missing = ""
    for series in _SERIES:
        counts = [seen[symbol] for symbol in series if seen[symbol]]
        share = len(counts) / len(series)
        if (share >= _MOST and labels <= _FEW_LABELS) or (share >= _MANY and min(counts) <= _RARE):
            missing += "".join(symbol for symbol in series if not seen[symbol])
    return missing
