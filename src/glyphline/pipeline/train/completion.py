"""Adding to an alphabet the digits and letters that a few labels only happen to lack."""

import logging
import string
from collections import Counter

from glyphline.records.manifest import Manifest

log = logging.getLogger(__name__)

_SERIES = string.digits, string.ascii_uppercase, string.ascii_lowercase
_FEW_LABELS = 500
_MOST, _MANY = 0.6, 0.3  # of a series
_RARE = 2  # where one symbol came so seldom, another may well not have come at all


def completed(manifest: Manifest, seen: Counter[str]) -> Manifest:
    """An alphabet that the user gave is whole."""
    if manifest.params.get("convert", {}).get("alphabet"):
        return manifest
    missing = missing_symbols(seen, manifest.counts["train"])
    if added := "".join(symbol for symbol in missing if symbol not in manifest.alphabet):
        log.info(
            "Adding %s to the alphabet: no label has them, but new images may. To rule them out, "
            "set convert.alphabet.",
            added,
        )
    return manifest.model_copy(update={"alphabet": manifest.alphabet + added})


def missing_symbols(seen: Counter[str], labels: int) -> str:
    """Not for a set such as A to F, which every label draws on and none goes beyond."""
    missing = ""
    for series in _SERIES:
        counts = [seen[symbol] for symbol in series if seen[symbol]]
        share = len(counts) / len(series)
        if (share >= _MOST and labels <= _FEW_LABELS) or (share >= _MANY and min(counts) <= _RARE):
            missing += "".join(symbol for symbol in series if not seen[symbol])
    return missing
