"""From a source to a records folder."""

import hashlib
import logging
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from glyphline.data import skipped as skipped_csv
from glyphline.data.compose import compose, glyph_height
from glyphline.data.labels import with_clean_labels
from glyphline.data.manifest import Manifest, Shard
from glyphline.data.sample import SPLITS, Record, Sample, Split
from glyphline.data.settings import ConvertSettings
from glyphline.data.skipped import Skipped
from glyphline.data.sources import read_source
from glyphline.data.splits import Splitter
from glyphline.errors import GlyphlineError
from glyphline.images import BadImageError, decode, fit
from glyphline.outputs import whole_folder
from glyphline.progress import tracked
from glyphline.raw.origin import Origin
from glyphline.stored import file_sha256

log = logging.getLogger(__name__)

_USUAL_HEIGHT = 32
_IMAGES_PROBED = 64


def convert(source: Path, out: Path, settings: ConvertSettings) -> Manifest:
    samples = _limited(read_source(source, settings.name_pattern), settings.limit)
    if not samples:
        raise GlyphlineError(f"{source} holds no samples. Check that it is the right source.")
    skipped = Skipped(len(samples), settings.max_skipped)
    samples = list(with_clean_labels(samples, settings, skipped))

    composing = _should_compose(samples, settings)
    if composing:
        height, channels = settings.height or _USUAL_HEIGHT, 1
        glyphs = _loaded(samples, glyph_height(height), channels, settings, skipped)
        records = _composed(glyphs, height, settings)
    else:
        height, channels = settings.height or _natural_height(samples), 3 if settings.color else 1
        records = _loaded(samples, height, channels, settings, skipped)

    with whole_folder(out, Manifest.FILE, [skipped_csv.FILE, "*.tfrecord"]) as folder:
        # Only now, so that a bad source is refused without the wait for TensorFlow.
        from glyphline.data.records import ShardWriter

        symbols: set[str] = set()
        with ShardWriter(folder) as writer:
            for split, record in records:
                writer.write(split, record)
                symbols.update(record.text)
        alphabet = settings.alphabet or "".join(sorted(symbols))
        shards = [
            Shard(name=path.name, split=split, sha256=file_sha256(path))
            for split, path in sorted(writer.shards)
        ]
        manifest = Manifest(
            alphabet=alphabet,
            counts=writer.counts,
            skipped=len(skipped.rows),
            height=height,
            channels=channels,
            composed=composing,
            data_hash=_data_hash(alphabet, shards),
            params=_params(source, settings, composing),
            shards=shards,
        )
        skipped.save(folder)
        manifest.save(folder)
    for split in SPLITS:
        if not manifest.counts[split]:
            log.warning("No sample fell into the %s split, which later stages need.", split)
    return manifest


def _limited(samples: list[Sample], limit: int | None) -> list[Sample]:
    """The first `limit` samples, shared among the source's own splits by their size."""
    if limit is None or limit >= len(samples):
        return samples
    sizes = Counter(sample.split for sample in samples)
    kept: list[Sample] = []
    passed = 0
    for split, size in sizes.items():
        passed += size
        share = round(limit * passed / len(samples)) - len(kept)
        kept += islice((sample for sample in samples if sample.split == split), share)
    return kept


def _should_compose(samples: list[Sample], settings: ConvertSettings) -> bool:
    if not settings.compose.enabled:
        return False
    if whole := next((sample for sample in samples if len(sample.text) > 1), None):
        log.info("The source holds whole strings, such as %r: skipping composing.", whole.text)
        return False
    return True


def _natural_height(samples: list[Sample]) -> int:
    """The usual height, unless the images are lower: enlarging them would add nothing."""
    heights = []
    for sample in samples[:_IMAGES_PROBED]:
        with suppress(BadImageError):  # reported when its turn comes
            heights.append(decode(sample.image).height)
    return min(_USUAL_HEIGHT, max(8, statistics.median_low(heights or [_USUAL_HEIGHT])))


def _loaded(
    samples: list[Sample], height: int, channels: int, settings: ConvertSettings, skipped: Skipped
) -> Iterator[tuple[Split, Record]]:
    given = {sample.split for sample in samples}
    splitter = Splitter(given, settings.val_fraction, settings.test_fraction)
    for sample in tracked(samples, "reading", len(samples)):
        try:
            image = decode(sample.image)
            record = Record(sample.key, sample.text, fit(image, height, channels))
        except BadImageError as error:
            skipped.add(sample.key, error.reason)
        else:
            yield splitter.split_of(image, sample.split), record
    if splitter.copies_in_another_split:
        log.warning(
            "%d image(s) are copies of one in another of the source's splits, which flatters the "
            "scores. Remove them from one side.",
            splitter.copies_in_another_split,
        )


def _composed(
    glyphs: Iterable[tuple[Split, Record]], height: int, settings: ConvertSettings
) -> Iterator[tuple[Split, Record]]:
    # The glyphs are split first, so that no test handwriting appears in a training captcha.
    pools: dict[Split, list[Record]] = {split: [] for split in SPLITS}
    for split, glyph in glyphs:
        pools[split].append(glyph)
    sizes = ", ".join(f"{len(pool):,} {split}" for split, pool in pools.items())
    log.info("Composing captchas from %s glyphs.", sizes)
    for split, pool in pools.items():
        if pool:
            captchas = compose(pool, split, height, settings.compose)
            for captcha in tracked(captchas, f"composing {split}", settings.compose.count(split)):
                yield split, captcha


def _data_hash(alphabet: str, shards: list[Shard]) -> str:
    lines = [alphabet, *(f"{shard.name} {shard.sha256}" for shard in shards)]
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()


def _params(source: Path, settings: ConvertSettings, composing: bool) -> dict[str, Any]:
    used = settings.model_dump(mode="json", exclude=None if composing else {"compose"})
    # The name alone: the same data must give the same bytes wherever it lies.
    used["source"] = source.resolve().name.encode(errors="replace").decode()
    if (source / Origin.FILE).is_file():
        return {"prepare": Origin.load(source).params, "convert": used}
    return {"convert": used}
