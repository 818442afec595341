"""What a pretrained model can tell of the training and validation images beforehand."""

import statistics
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple, Protocol

from glyphline.core.progress import tracked
from glyphline.images.samples import Record
from glyphline.pipeline.train.probe import Impression
from glyphline.pipeline.train.record_set import LOOKED_AT, RecordSet

_MIN_TURNED, _MIN_TURNED_SHARE = 2, 0.03
_SOME_OTHER_CASE = 0.15  # below it are the letters whose cases look alike


class Look(NamedTuple):
    both_ways_up: bool = False
    upside_down: frozenset[str] = frozenset()  # keys
    other_case: float = 0.0  # the share of letters that show in the case that labels do not have
    loss: float = 0.0  # for each character, of the median image


class Judge(Protocol):
    def impressions(self, records: Sequence[Record]) -> list[Impression]: ...


def look_at(records: RecordSet, probe: Judge, both_ways_up: bool | None) -> Look:
    """`both_ways_up` is decided here if it is None."""
    stream = iter(records)
    first = list(islice(stream, LOOKED_AT))
    seen = probe.impressions(first)
    other_case = sum(each.other_case for each in seen) / max(1, sum(each.letters for each in seen))
    other_case *= other_case >= _SOME_OTHER_CASE
    loss = statistics.median(each.loss for each in seen)
    if both_ways_up is None:
        plain = sum(each.plainly_upside_down for each in seen)
        both_ways_up = plain >= max(_MIN_TURNED, _MIN_TURNED_SHARE * len(seen))
    if not both_ways_up:
        return Look(other_case=other_case, loss=loss)

    keys = [record.key for record in first]
    rest = iter(tracked(stream, "turning", records.count - len(first)))
    while chunk := list(islice(rest, 4 * LOOKED_AT)):
        keys += [record.key for record in chunk]
        seen += probe.impressions(chunk)
    turned = (key for key, each in zip(keys, seen, strict=True) if each.likely_upside_down)
    return Look(True, frozenset(turned), other_case, loss)
