"""Which weights a training starts from."""

import statistics
from itertools import islice

from glyphline.core.starts import FEW_IMAGES, StartKind, start_kind
from glyphline.images.decoding import to_image
from glyphline.images.preprocessing import DETAILED_HEIGHT, FEW_ROWS, WHOLE, text_rows, unpadded
from glyphline.model.base import Base
from glyphline.model.shapes import BASE_FRAME_WIDTH, BASE_HEIGHT
from glyphline.pipeline.train.dataset_stats import DatasetStats
from glyphline.pipeline.train.record_set import LOOKED_AT, RecordSet
from glyphline.pipeline.train.settings import TrainSettings
from glyphline.records.manifest import Manifest

_MANY_IMAGES = 50_000
_SOME_PADDED = 0.1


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
    if samples >= FEW_IMAGES and known < 0.5:
        return "scratch", f"the built-in base knows only {known:.0%} of the labels' characters"
    return "builtin", f"{samples:,} images, and the base knows {known:.0%} of their characters"


def base_cell_height(records: RecordSet, height: int) -> int:
    """The rows that become 4 of the base's. Text in wide margins is reduced less."""
    rows = statistics.median(text_rows(to_image(r.pixels)) for r in islice(records, LOOKED_AT))
    wanted = max(BASE_HEIGHT, min(height, DETAILED_HEIGHT)) if rows < FEW_ROWS else BASE_HEIGHT
    return max(1, round(BASE_FRAME_WIDTH * height / wanted))


def lacks_padding(records: RecordSet) -> bool:
    """As photographs do. Padding round a new image then comes from elsewhere, and can go."""
    padded = [unpadded(record.pixels) != WHOLE for record in islice(records, LOOKED_AT)]
    return sum(padded) <= _SOME_PADDED * len(padded)
