"""Which weights a training starts from, and what the base can tell of the data beforehand."""

import statistics
from itertools import islice
from typing import NamedTuple

from glyphline.core.images import to_image
from glyphline.core.margins import WHOLE, unpadded
from glyphline.core.progress import tracked
from glyphline.core.starts import StartKind, start_kind
from glyphline.core.text_size import DETAILED_HEIGHT, FEW_ROWS, text_rows
from glyphline.model.builtin import Base
from glyphline.model.shapes import BASE_FRAME_WIDTH, BASE_HEIGHT
from glyphline.pipeline.train.dataset_stats import DatasetStats
from glyphline.pipeline.train.probe import Probe
from glyphline.pipeline.train.record_set import RecordSet
from glyphline.pipeline.train.settings import TrainSettings
from glyphline.records.manifest import Manifest

_MANY_IMAGES, _SOME_IMAGES = 50_000, 1000
_LOOKED_AT = 256  # images
_LEAST_TURNED, _LEAST_TURNED_SHARE = 2, 0.03
_SOME_PADDED = 0.1
_SOME_OTHER_CASE = 0.15  # below it are the letters whose cases look alike


def choose_start(
    settings: TrainSettings, manifest: Manifest, stats: DatasetStats, base: Base
) -> tuple[StartKind, str | None]:
    """With the reason, unless the user has chosen."""
    if kind := start_kind(settings.start_from):
        return kind, None
    if setting := settings.only_from_scratch:
        return "scratch", f"the built-in base cannot honour train.{setting}"
    samples, symbols = manifest.counts["train"], stats.symbols
    known = sum(symbols[symbol] for symbol in base.alphabet) / symbols.total()
    if samples >= _MANY_IMAGES:
        return "scratch", f"{samples:,} images are enough to train a smaller, faster network"
    if samples >= _SOME_IMAGES and known < 0.5:
        return "scratch", f"the built-in base knows only {known:.0%} of the labels' characters"
    return "builtin", f"{samples:,} images, and the base knows {known:.0%} of their characters"


def base_cell_height(records: RecordSet, height: int) -> int:
    """The rows that become 4 of the base's. Text in wide margins is reduced less."""
    rows = statistics.median(text_rows(to_image(r.pixels)) for r in islice(records, _LOOKED_AT))
    wanted = max(BASE_HEIGHT, min(height, DETAILED_HEIGHT)) if rows < FEW_ROWS else BASE_HEIGHT
    return max(1, round(BASE_FRAME_WIDTH * height / wanted))


def lacks_padding(records: RecordSet) -> bool:
    """As photographs do. Padding round a new image then comes from elsewhere, and can go."""
    padded = [unpadded(record.pixels) != WHOLE for record in islice(records, _LOOKED_AT)]
    return sum(padded) <= _SOME_PADDED * len(padded)


class Look(NamedTuple):
    """What the base sees in the training and validation images."""

    upside_down: frozenset[str] = frozenset()  # keys
    other_case: float = 0.0  # the share of letters that show in the case that labels do not have


def look_at(records: RecordSet, base: Base, both_ways_up: bool | None) -> Look:
    probe, stream = Probe(base), iter(records)
    first = list(islice(stream, _LOOKED_AT))
    seen = probe.impressions(first)
    other_case = sum(each.other_case for each in seen) / max(1, sum(each.letters for each in seen))
    other_case *= other_case >= _SOME_OTHER_CASE
    if both_ways_up is None:
        plain = sum(each.plainly_upside_down for each in seen)
        both_ways_up = plain >= max(_LEAST_TURNED, _LEAST_TURNED_SHARE * len(seen))
    if not both_ways_up:
        return Look(other_case=other_case)

    keys = [record.key for record in first]
    rest = iter(tracked(stream, "turning", records.count - len(first)))
    while chunk := list(islice(rest, 4 * _LOOKED_AT)):
        keys += [record.key for record in chunk]
        seen += probe.impressions(chunk)
    turned = (key for key, each in zip(keys, seen, strict=True) if each.likely_upside_down)
    return Look(frozenset(turned), other_case)
