"""From a source to a records folder."""

import hashlib
import logging
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from glyphline.data.compose import compose, glyph_height
from glyphline.data.contact_sheet import ContactSheet
from glyphline.data.decoding import decode_all
from glyphline.data.duplicates import Duplicates, finding_duplicates
from glyphline.data.manifest import Manifest, Shard
from glyphline.data.records import ShardWriter
from glyphline.data.sample import SPLITS, Flaw, Record, Split
from glyphline.data.selection import Selection
from glyphline.data.settings import ConvertSettings
from glyphline.data.sizing import Sizing, choose_sizing
from glyphline.data.skipped import COPY, Skipped
from glyphline.data.splits import Splitter
from glyphline.data.summary import DUPLICATES_FILE, SHEET_FILE, SKIPPED_FILE
from glyphline.data.tally import Tally
from glyphline.errors import GlyphlineError
from glyphline.outputs import whole_folder
from glyphline.progress import tracked
from glyphline.raw.origin import Origin
from glyphline.sources.detect import open_source
from glyphline.sources.entry import Opened
from glyphline.sources.source import Source
from glyphline.stored import file_sha256

log = logging.getLogger(__name__)

_FILES = (SKIPPED_FILE, DUPLICATES_FILE, SHEET_FILE, "*.tfrecord")
_LOOK_FURTHER = 2000  # images to go on for once too many are bad, to learn the commonest cause


def convert(source: Path, out: Path, settings: ConvertSettings) -> Manifest:
    source = source.expanduser()
    settings = settings.model_copy(update={"source": source})
    with Opened(settings.encoding) as opened:
        return write_records(open_source(source, settings, opened), out, settings)


def select(source: Source, settings: ConvertSettings, skipped: Skipped) -> Selection:
    """Go through the labels, without opening an image."""
    selection = Selection(source, settings, skipped)
    if not selection.total:
        raise GlyphlineError(f"{settings.source or 'The source'} holds no samples.")
    if not selection.first:
        raise skipped.failure(selection.total, settings.max_skipped)
    examples = (f"{sample.key} reads {sample.text!r}" for sample in selection.first)
    log.info("For example: %s.", ", ".join(examples))
    if kept := [split for split in SPLITS if split in selection.given_splits]:
        log.info("Keeping the source's own splits: %s.", ", ".join(kept))
    return selection


def write_records(source: Source, out: Path, settings: ConvertSettings) -> Manifest:
    skipped, tally, sheet = Skipped(), Tally(), ContactSheet()
    selection = select(source, settings, skipped)
    composing = _should_compose(selection, settings)
    sizing = choose_sizing(selection.spread, settings, composing)
    height, channels = sizing.height, 3 if sizing.color else 1
    for key, reason in sizing.reasons.items():
        value = getattr(sizing, key.removeprefix("convert."))
        log.info("Chose %s=%s: %s.", key, str(value).lower(), reason)

    with whole_folder(out, Manifest.FILE, _FILES) as folder, finding_duplicates() as copies:
        size = glyph_height(height) if composing else height, channels
        loaded = _loaded(selection, size, settings, skipped, tally, copies)
        symbols: set[str] = set()
        with closing(loaded), ShardWriter(folder) as writer:
            for split, record in _composed(loaded, height, settings) if composing else loaded:
                writer.write(split, record)
                sheet.offer(split, record)
                symbols.update(record.text)
        alphabet = settings.alphabet or "".join(sorted(symbols))
        shards = [
            Shard(name=path.name, split=split, sha256=file_sha256(path))
            for split, path in sorted(writer.shards)
        ]
        manifest = Manifest(
            alphabet=alphabet,
            counts=writer.counts,
            skipped=skipped.causes.total(),
            height=height,
            channels=channels,
            composed=composing,
            data_hash=_data_hash(alphabet, shards),
            params=_params(settings, sizing, composing),
            choices=sizing.reasons,
            shards=shards,
            summary=tally.summary(
                source.description, alphabet, copies.save(folder), skipped.causes
            ),
        )
        skipped.save(folder)
        sheet.save(folder)
        manifest.save(folder)
    if leaks := skipped.causes[COPY]:
        log.warning("%d image(s) are copies of one in another split, and are left out.", leaks)
    for split in SPLITS:
        if not manifest.counts[split]:
            log.warning("No sample fell into the %s split, which later stages need.", split)
    return manifest


def _should_compose(selection: Selection, settings: ConvertSettings) -> bool:
    if settings.compose.enabled and (whole := selection.whole_string):
        log.info("The source holds whole strings, such as %r: skipping composing.", whole)
        return False
    return settings.compose.enabled


def _loaded(
    selection: Selection,
    size: tuple[int, int],
    settings: ConvertSettings,
    skipped: Skipped,
    tally: Tally,
    copies: Duplicates,
) -> Generator[tuple[Split, Record], None, None]:
    """Each usable sample as a record of `size`, which is its height and channels."""
    splitter = Splitter(selection.given_splits, settings.val_fraction, settings.test_fraction)
    count, limit = selection.usable.total(), (selection.total, settings.max_skipped)
    since_too_many = 0
    with closing(decode_all(selection.held_out_first(), count, *size)) as images:
        for sample, image in tracked(images, "reading", count):
            since_too_many += skipped.too_many(*limit)
            if since_too_many > _LOOK_FURTHER:
                break
            if isinstance(image, Flaw):
                skipped.add(sample, image)
                continue
            split, twin = splitter.place(sample.key, image.digest, sample.split)
            copies.add(sample, split, image.digest)
            if twin is None:
                tally.add(sample.text, image.shape, in_training=split == "train")
                yield split, Record(sample.key, sample.text, image.pixels)
            else:
                skipped.add(sample, Flaw(COPY, twin))
    if skipped.too_many(*limit):
        raise skipped.failure(*limit)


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


def _params(settings: ConvertSettings, sizing: Sizing, composing: bool) -> dict[str, Any]:
    paths = settings.named_files()
    used = settings.model_dump(mode="json", exclude={*paths, *(() if composing else ["compose"])})
    used |= {"height": sizing.height, "color": sizing.color}
    # The names alone: the same data must give the same bytes wherever it lies.
    for key, path in paths.items():
        used[key] = path.expanduser().resolve().name.encode(errors="replace").decode()
    if settings.source and (settings.source / Origin.FILE).is_file():
        return {"prepare": Origin.load(settings.source).params, "convert": used}
    return {"convert": used}
