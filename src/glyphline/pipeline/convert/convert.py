"""From a source to a records folder.

The labels are read and checked, and the preprocessing and size are chosen from some images. Then
every image is decoded, given its split and written, and the manifest comes last.
"""

import heapq
import logging
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any

from glyphline.core.progress import tracked
from glyphline.core.ray_cluster import Cluster
from glyphline.files.outputs import atomic_directory
from glyphline.images.decoding import to_pixels
from glyphline.images.drawing import draw_boxes
from glyphline.images.fonts import font_with
from glyphline.images.grid import QUIET, SMALL, Caption, Cell, draw_grid, shown
from glyphline.images.preprocessing import PLAIN, Preprocessing
from glyphline.images.pyramid import Pyramid
from glyphline.images.samples import SPLITS, Record, SkipReason, Split
from glyphline.model_info import ModelInfo
from glyphline.pipeline.convert.box_placing import with_placed_boxes
from glyphline.pipeline.convert.compose import ComposeSettings, compose, glyph_height
from glyphline.pipeline.convert.decode_task import ImageSpec
from glyphline.pipeline.convert.decoding import decode_all
from glyphline.pipeline.convert.duplicates import Duplicates, finding_duplicates
from glyphline.pipeline.convert.label_stats import LabelStats
from glyphline.pipeline.convert.labels import labelled
from glyphline.pipeline.convert.near_copies import DecodedSamples
from glyphline.pipeline.convert.photographs import write_photographs
from glyphline.pipeline.convert.preprocessing import choose_preprocessing
from glyphline.pipeline.convert.selection import Selection
from glyphline.pipeline.convert.settings import ConvertSettings
from glyphline.pipeline.convert.sizing import earlier_model, sizing_for
from glyphline.pipeline.convert.skipped import COPY, Skipped
from glyphline.pipeline.convert.splits import all_as_test, announce_splits, placed, with_test_source
from glyphline.pipeline.convert.spreadsheet_damage import with_lost_zeros
from glyphline.pipeline.convert.unlabelled import (
    find_unlabelled,
    without_files_of,
    write_unlabelled,
)
from glyphline.pipeline.convert.zero_shot import ZeroShotSamples
from glyphline.records import provenance
from glyphline.records.manifest import Manifest, Photographs, data_hash
from glyphline.records.photographs import read_photographs
from glyphline.records.shards import ShardWriter, read_records
from glyphline.records.summary import SHEET_FILE, save_old_texts
from glyphline.sources.detect import open_source
from glyphline.sources.entry import OpenFiles
from glyphline.sources.source import PreparedData, Sample, Source

log = logging.getLogger(__name__)

_SHEET_RECORDS, _SHEET_SIDE = 48, 320  # the second in pixels, of a whole photograph
_FEW_GROUPS = 10
_MAX_AFTER_FAILURE = 2000  # images still read once too many are bad, to find the main cause


def convert(
    source: Path | Callable[[], Source],
    out: Path,
    settings: ConvertSettings,
    start_from: Path | None = None,
    to_score: ModelInfo | None = None,
    cluster: Cluster | None = None,
) -> Manifest:
    """`source` is a path, or what reads rows in memory. `start_from` is `train`'s.

    With a model `to_score`, every sample is a test record.
    """
    if isinstance(source, Path):
        settings = settings.model_copy(update={"source": (source := source.expanduser())})
    output = atomic_directory(out, Manifest.own_files, settings.named_files().values())
    with OpenFiles(settings.encoding) as opened:
        unlabelled = find_unlabelled(settings.unlabelled, opened) if settings.unlabelled else []
        found = _opened(source, settings, opened) if isinstance(source, Path) else source()
        if to_score:
            found = all_as_test(found)
        elif settings.test_source:
            tests = _opened(settings.test_source.expanduser(), settings.of_test_source, opened)
            found = with_test_source(found, tests)
        return _write_records(found, unlabelled, output, settings, start_from, to_score, cluster)


@contextmanager
def records_to_score(source: Path, settings: ConvertSettings, model: ModelInfo) -> Iterator[Path]:
    """A temporary folder with all of `source` as test records, at the size that `model` takes."""
    own = {"height": model.height, "color": model.channels == 3, "group": None, "unlabelled": None}
    own |= {"locate": bool(model.locator), "test_source": None}
    settings = settings.model_copy(update=own | {"compose": ComposeSettings(enabled=False)})
    with TemporaryDirectory(prefix="glyphline-") as folder:
        convert(source, records := Path(folder, "records"), settings, to_score=model)
        yield records


def _opened(path: Path, settings: ConvertSettings, opened: OpenFiles) -> Source:
    """With what only its images can tell about its boxes and its numbers."""
    source = with_placed_boxes(open_source(path, settings, opened), settings)
    return with_lost_zeros(source) if settings.check_labels else source


def _write_records(
    source: Source,
    unlabelled: list[Sample],
    output: AbstractContextManager[Path],
    settings: ConvertSettings,
    start_from: Path | None,
    to_score: ModelInfo | None,
    cluster: Cluster | None,
) -> Manifest:
    stats, sheet = LabelStats(), _ContactSheet()
    source, selection, skipped, probed, old_texts, locating = labelled(source, settings)
    if not to_score:
        announce_splits(selection, settings)
    whole, composing = selection.whole_string, settings.compose.enabled
    if composing and whole:
        log.info(
            "Skipping convert.compose: it joins single characters, and the source has longer "
            "labels, such as %r.",
            whole,
        )
        composing = False
    locate, why = locating.locate, locating.reason
    spread = [sample for sample, _ in probed] if locate else selection.spread
    preprocessing = (
        to_score.preprocessing
        if to_score
        else _preprocessing(probed, settings, start_from, composing)
    )
    sizing = sizing_for(spread, settings, start_from, composing, preprocessing)
    height, channels = sizing.height, 3 if sizing.color else 1
    reasons = sizing.reasons | ({"convert.locate": why} if why else {})
    chosen = {"height": height, "color": sizing.color, "locate": locate if why else settings.locate}
    for key, reason in reasons.items():
        log.info("Chose %s=%s: %s.", key, str(chosen[key.removeprefix("convert.")]).lower(), reason)

    with output as folder, finding_duplicates() as copies:
        trim = bool(to_score and to_score.trims_padding)
        spec = ImageSpec(
            glyph_height(height) if composing else height, channels, preprocessing, trim
        )
        loaded = _loaded(selection, spec, settings, skipped, stats, copies, cluster, folder)
        symbols, splits = set[str](), dict[str, Split]()
        with closing(loaded), ShardWriter(folder) as writer:
            records = _composed(loaded, height, settings.compose) if composing else loaded
            for split, record in records:
                writer.write(split, record)
                sheet.offer(split, record)
                symbols.update(record.text)
                if locate:
                    splits[record.key] = split
        alphabet = settings.alphabet or "".join(sorted(symbols))
        shards, duplicates = writer.shards(), copies.save(folder)
        leakage = None if composing else stats.leakage.warning(copies.test_texts())
        photographs = without_labels = None
        if locate:
            rows = selection.with_illegible(), selection.without_text()
            depth = preprocessing.bit_depth
            photographs = write_photographs(*rows, splits, folder, depth, locating.is_crop)
        if unlabelled:
            held_out = read_records(folder / s.name for s in shards if s.split != "train")
            empty = (sample for sample in selection.without_text() if not sample.box)
            own = chain(selection.with_illegible(), empty) if locate else ()
            without_labels = write_unlabelled(
                without_files_of(own, unlabelled),
                folder,
                ImageSpec(height, channels, preprocessing),
                copies,
                None if locate else held_out,
                cluster,
            )
        manifest = Manifest(
            format_version=3 if photographs else 2,
            preprocessing=preprocessing,
            alphabet=alphabet,
            counts=writer.counts,
            skipped=skipped.causes.total(),
            height=height,
            channels=channels,
            composed=composing,
            data_hash=data_hash(alphabet, shards + (photographs.shards if photographs else [])),
            params=_params(settings, chosen, composing),
            choices=reasons,
            shards=shards,
            summary=stats.summary(source.description, alphabet, duplicates, skipped.causes),
            unlabelled=without_labels,
            photographs=photographs,
        )
        skipped.save(folder)
        save_old_texts(folder, old_texts)
        sheet.save(folder, photographs)
        manifest.save(folder)
    if copied := skipped.causes[COPY]:
        log.warning("%d image(s) are copies of one in another split, and are left out.", copied)
    stats.spreadsheet_damage.warn(probed)
    if leakage:
        log.warning("%s", leakage)
    for split in () if to_score else SPLITS:
        if not manifest.counts[split]:
            cure = "Add more samples."
            if settings.group and (groups := len(selection.groups)) < _FEW_GROUPS:
                cure = f"convert.group gives only {groups} groups, and each split needs its own."
            log.warning(
                "No sample fell into the %s split, which later stages need. %s", split, cure
            )
    return manifest


def _preprocessing(
    probed: ZeroShotSamples, settings: ConvertSettings, start_from: Path | None, composing: bool
) -> Preprocessing:
    earlier = earlier_model(start_from)
    preprocessing, notes = choose_preprocessing(
        probed, settings, earlier.preprocessing if earlier else PLAIN
    )
    if composing:
        return Preprocessing(bit_depth=preprocessing.bit_depth)
    for note in notes:
        log.warning("%s", note)
    return preprocessing


def _loaded(
    selection: Selection,
    spec: ImageSpec,
    settings: ConvertSettings,
    skipped: Skipped,
    stats: LabelStats,
    copies: Duplicates,
    cluster: Cluster | None,
    folder: Path,
) -> Generator[tuple[Split, Record], None, None]:
    """Each usable sample as a record."""
    count, limit = selection.usable.total(), (selection.total, settings.max_skipped)
    since_too_many = 0
    with (
        TemporaryFile(dir=folder) as file,  # beside the records, as /tmp may be memory
        (folder / provenance.FILE).open("w", encoding="utf-8", newline="\n") as origins,
    ):
        samples = DecodedSamples(file)
        with closing(decode_all(selection.kept_first(), count, spec, cluster)) as decoded:
            for sample, image in tracked(decoded, "reading", count):
                since_too_many += skipped.too_many(*limit)
                if since_too_many > _MAX_AFTER_FAILURE:
                    break
                if isinstance(image, SkipReason):
                    skipped.add(sample, image)
                else:
                    samples.add(sample, image)
        if skipped.too_many(*limit):
            raise skipped.failure(*limit)
        each = tracked(placed(samples, selection, settings), "writing", len(samples))
        for sample, image, origin, reason in each:
            copies.add(sample, split := origin.split, image.digest)
            if reason:
                skipped.add(sample, reason)
            else:
                stats.add(sample.text, image.shape, in_training=split == "train")
                origins.write(origin.line())
                yield split, Record(sample.key, sample.text, image.pixels)


def _composed(
    glyphs: Iterable[tuple[Split, Record]], height: int, settings: ComposeSettings
) -> Iterator[tuple[Split, Record]]:
    # The glyphs are split first, so that no test handwriting appears in a training captcha.
    pools: dict[Split, list[Record]] = {split: [] for split in SPLITS}
    for split, glyph in glyphs:
        pools[split].append(glyph)
    sizes = ", ".join(f"{len(pool):,} {split}" for split, pool in pools.items())
    log.info("Composing captchas from %s glyphs.", sizes)
    for split, pool in pools.items():
        if pool:
            captchas = compose(pool, split, height, settings)
            for captcha in tracked(captchas, f"composing {split}", settings.count(split)):
                yield split, captcha


def _params(settings: ConvertSettings, chosen: dict[str, Any], composing: bool) -> dict[str, Any]:
    paths = settings.named_files()
    used = settings.model_dump(mode="json", exclude={*paths, *(() if composing else ["compose"])})
    used |= chosen
    # The names alone: the same data must give the same bytes wherever it lies.
    for key, path in paths.items():
        used[key] = path.expanduser().resolve().name.encode(errors="replace").decode()
    if settings.source and (settings.source / PreparedData.FILE).is_file():
        return {"prepare": PreparedData.load(settings.source).params, "convert": used}
    return {"convert": used}


class _ContactSheet:
    """A picture of some records with their labels, to check by eye that the two belong together.

    It keeps the records whose keys hash highest: a fair sample, and the same one each time.
    """

    def __init__(self) -> None:
        self._kept: list[tuple[int, str, Split, Record]] = []

    def offer(self, split: Split, record: Record) -> None:
        item = zlib.crc32(record.key.encode()), record.key, split, record
        (heapq.heappush if len(self._kept) < _SHEET_RECORDS else heapq.heappushpop)(
            self._kept, item
        )

    def save(self, folder: Path, photographs: Photographs | None) -> None:
        texts = (record.text for *_, record in self._kept)
        if lacking := next((s for text in texts for s in text if not font_with(s)), None):
            log.warning(
                "No installed font has %r, so %s shows its code point instead.", lacking, SHEET_FILE
            )
        whole, wanted = {}, {record.key for *_, record in self._kept}
        shards = photographs.checked_shards(folder, *photographs.unboxed) if photographs else []
        for each in read_photographs(shards):  # whose records are too small to see anything in
            for key in wanted.intersection(text.key for text in each.unboxed):
                whole[key] = to_pixels(draw_boxes(Pyramid(each.image), [], _SHEET_SIDE))
        cells = [
            Cell(
                whole.get(key, record.pixels),
                [Caption(shown(record.text)), Caption(f"{split} {key}", QUIET, SMALL)],
            )
            for _, key, split, record in sorted(self._kept)
        ]
        sheet = draw_grid(cells, "", 4, _SHEET_SIDE * 3 // 4) if whole else draw_grid(cells)
        sheet.save(folder / SHEET_FILE, compress_level=3)
