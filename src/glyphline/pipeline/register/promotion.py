"""Whether a new version becomes the champion: the best registered model for its data.

A challenger competes only with a champion for the same kind of data. Both are then scored afresh on
the challenger's test records, and the challenger must be significantly better.
"""

import heapq
import logging
import os
import re
import tempfile
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

import numpy as np
from PIL import Image
from pydantic import BaseModel

from glyphline.core.errors import GlyphlineError
from glyphline.core.labels import clean_text
from glyphline.core.progress import tracked
from glyphline.core.project import DVC_EXPERIMENT
from glyphline.core.scores import Pair, Score, score
from glyphline.images.decoding import to_image
from glyphline.images.samples import Record
from glyphline.model.sample_facts import sample_facts
from glyphline.pipeline.register.settings import RegisterSettings
from glyphline.reading.onnx_model import OnnxModel
from glyphline.reading.reader import Reader
from glyphline.records.manifest import Manifest
from glyphline.records.shards import read_records
from glyphline.report.comparison import Difference
from glyphline.report.evaluation import Evaluation
from glyphline.report.readings import in_true_boxes, pairs_of, read_whole, unboxed_keys
from glyphline.tracking.registry import Registry

log = logging.getLogger(__name__)

_CHAMPION = "champion"
_SKETCH_KEY = "glyphline_test_sketch"  # in the metadata of versions from earlier releases
_CHAMPION_ALIAS = re.compile(rf"{_CHAMPION}(-[\w-]+)?")
_MIN_RELATED_ACCURACY = 0.5  # that a champion has on test images of its own kind of data
_MAX_READING_LOSS = 0.01  # of accuracy in the true boxes, that a locator makes up for

# A sketch shows whether two sets of records share samples, whatever their names, height or colour.
_SKETCH_SAMPLES = 64
_HASH_GRID = (16, 4)  # 64 bits
_MAX_DIFFERENT_BITS = 8
_MIN_SHARED_FRACTION = 0.25


class Comparison(BaseModel, frozen=True):
    """Two models, scored on the same test records."""

    champion_version: int
    champion: Score
    challenger: Score
    only_champion_right: int
    only_challenger_right: int
    p_value: float | None = None  # the chance that an equal model would gain as much

    @classmethod
    def of(cls, version: int, champion: Sequence[Pair], challenger: Sequence[Pair]) -> "Comparison":
        difference = Difference.of(champion, challenger)
        return cls(
            champion_version=version,
            champion=difference.other,
            challenger=score(challenger),
            only_champion_right=difference.lost,
            only_challenger_right=difference.gained,
            p_value=difference.p_better,
        )

    @property
    def won(self) -> bool:
        ours, theirs = self.challenger, self.champion
        return (ours.accuracy, -ours.cer) > (theirs.accuracy, -theirs.cer)

    def __str__(self) -> str:
        ours, theirs = self.challenger, self.champion
        figures = f"{ours.accuracy:.2%} against {theirs.accuracy:.2%}"
        if ours.accuracy == theirs.accuracy:
            figures = f"{ours.accuracy:.2%} each, CER {ours.cer:.2%} against {theirs.cer:.2%}"
        return (
            f"{figures} on the same {ours.count:,} test images ({self.only_challenger_right:,} "
            f"gained, {self.only_champion_right:,} lost)"
        )


class Promotion(BaseModel, frozen=True):
    alias: str | None  # that the version holds after this
    reason: str  # goes into Markdown: none of the user's text, and no @, which becomes a link
    comparison: Comparison | None = None


def decide_promotion(
    registry: Registry,
    version: int,
    model: Path,
    scored: Evaluation,
    records: Path | None,
    settings: RegisterSettings,
) -> Promotion:
    aliases = registry.aliases()
    champions = {
        alias: aliases[alias] for alias in sorted(aliases) if _CHAMPION_ALIAS.fullmatch(alias)
    }
    if held := next((alias for alias in champions if champions[alias] == version), None):
        return Promotion(alias=held, reason=f"It is the {held} already.")
    if DVC_EXPERIMENT in os.environ and not settings.promote_experiments:
        return _refusal(
            "experiments are chosen by val_accuracy in `dvc exp show`. Apply the best, and run "
            "`dvc repro --force --single-item register`"
        )
    if (accuracy := scored.score.accuracy) < (minimum := settings.min_accuracy):
        return _refusal(f"{accuracy:.2%} is below register.min_accuracy, {minimum:.2%}")

    for alias, rival in champions.items():
        name = f"version {rival} ({alias})"
        if records is None:
            return _refusal(f"comparing it with {name} needs the test records, in --records")
        try:
            if outcome := _challenge(registry, alias, rival, model, records, settings.significance):
                return outcome
        except GlyphlineError as error:
            log.warning("Cannot load %s: %s", name, error)
            return _refusal(f"{name} could not be loaded. Restore its files, or remove that alias")

    alias = _free_alias(scored.data_name, aliases)
    apart = "the existing champion is for unrelated data, so the two do not compete"
    reason = apart if champions else "there was no champion"
    return Promotion(alias=alias, reason=f"Promoted to {alias}: {reason}.")


def _challenge(
    registry: Registry, alias: str, rival: int, model: Path, records: Path, significance: float
) -> Promotion | None:
    """None if version `rival` is the champion of other data."""
    manifest, challenger = Manifest.load(records), OnnxModel(model)
    test = records, manifest
    with tempfile.TemporaryDirectory() as folder:
        file, tags, metadata, run = registry.fetch(rival, Path(folder))
        champion = (holder := OnnxModel(file)).info
    # Without any box, the whole photographs are all that there is to compare on.
    unboxed = len(unboxed_keys(*test)) == manifest.counts["test"]
    its_readings = read_test_split(holder, *test, whole=unboxed)

    sketched = metadata.get(_SKETCH_KEY) or (sample_facts(run).test_sketch if run else "")
    shards = filter(Path.is_file, (records / shard.name for shard in manifest.shards))
    if not (
        champion.data_hash in (manifest.data_hash, challenger.info.data_hash)
        or (
            score(its_readings).accuracy >= _MIN_RELATED_ACCURACY
            and challenger.alphabet.spells(champion.alphabet)
        )
        or shares_samples(sketched, read_records(shards))
    ):
        return None

    comparison = Comparison.of(
        rival, its_readings, read_test_split(challenger, *test, whole=unboxed)
    )
    if holder.locator and not challenger.locator:
        return _refusal(
            f"it has no locator, and version {rival} finds text in whole photographs. Start from "
            "that model to keep its locator, or move the alias yourself",
            comparison,
        )
    if challenger.locator and manifest.photographs:
        # A champion without a locator loses on whole photographs, however well it reads.
        behind = comparison.champion.accuracy - comparison.challenger.accuracy
        if not holder.locator and behind > _MAX_READING_LOSS:
            return _refusal(
                f"it finds text, but in the true boxes it reads worse than version {rival}, with "
                f"{comparison}",
                comparison,
            )
        whole = (read_test_split(each, *test, whole=True) for each in (holder, challenger))
        comparison = Comparison.of(rival, *whole)
    if not comparison.won:
        return _refusal(f"it does not beat version {rival}, with {comparison}", comparison)
    # Records with less detail than the champion takes would make a worse model look better.
    if manifest.height < champion.height or manifest.channels < champion.channels:
        with suppress(KeyError, ValueError):  # a user can edit tags
            if round(comparison.challenger.accuracy, 4) <= (own := float(tags["test_accuracy"])):
                return _refusal(
                    f"it has {comparison}, but these have less height or colour than version "
                    f"{rival} takes, whose accuracy on its own test split was {own:.2%}",
                    comparison,
                )
    if (comparison.p_value or 0) > significance:
        return _refusal(
            f"the data cannot decide whether it beats version {rival}, with {comparison}. Label "
            "more images, or set register.significance=1 to promote on any gain",
            comparison,
        )
    reason = f"Promoted to {alias}: it beats version {rival}, with {comparison}."
    return Promotion(alias=alias, reason=reason, comparison=comparison)


def _refusal(reason: str, comparison: Comparison | None = None) -> Promotion:
    return Promotion(alias=None, reason=f"Not promoted: {reason}.", comparison=comparison)


def _free_alias(data_name: str, taken: Collection[str]) -> str:
    own = f"{_CHAMPION}-{'-'.join(re.findall('[a-z0-9]+', data_name.lower())) or 'data'}"
    names = (_CHAMPION if n == 0 else own if n == 1 else f"{own}-{n}" for n in count())
    return next(name for name in names if name not in taken)


def read_test_split(model: OnnxModel, records: Path, manifest: Manifest, whole: bool) -> list[Pair]:
    """Each test label with the model's reading, which uses its own pattern, as when it is served.

    That is of the `whole` photograph, or else of the crop. Case and spaces are normalised as the
    labels' were. Otherwise a model from before a change of convert.label_case would get every one
    wrong.
    """
    used = manifest.params.get("convert", {})
    folds = used.get("label_case", "keep"), used.get("drop_spaces", False)
    test = Reader(model), records, manifest
    rows = read_whole(*test, "test") if whole else in_true_boxes(*test)
    pairs = pairs_of(tracked(rows, "comparing", manifest.counts["test"]))
    return [(label, clean_text(reading, *folds)) for label, reading in pairs]


def sketch(records: Iterable[Record]) -> str:
    """Hashes of the label and the image, for a few records. A short label can be guessed back."""
    picked = heapq.nsmallest(
        _SKETCH_SAMPLES, records, key=lambda record: zlib.crc32(record.key.encode())
    )
    return " ".join(f"{_label_hash(record):x}-{_image_hash(record):x}" for record in picked)


def shares_samples(sketched: str, records: Iterable[Record]) -> bool:
    unfound: defaultdict[int, list[int]] = defaultdict(list)
    for sample in (samples := sketched.split()):
        label_hash, image_hash = (int(part, 16) for part in sample.split("-"))
        unfound[label_hash].append(image_hash)
    for record in records if samples else ():
        if hashes := unfound.get(_label_hash(record)):
            own = _image_hash(record)
            hashes[:] = [bits for bits in hashes if (bits ^ own).bit_count() > _MAX_DIFFERENT_BITS]
    return bool(samples) and sum(map(len, unfound.values())) <= (1 - _MIN_SHARED_FRACTION) * len(
        samples
    )


def _label_hash(record: Record) -> int:
    return zlib.crc32(record.text.lower().replace(" ", "").encode())  # `convert` may fold either


def _image_hash(record: Record) -> int:
    cells = np.asarray(
        to_image(record.pixels).convert("L").resize(_HASH_GRID, Image.Resampling.BOX)
    )
    return int.from_bytes(np.packbits(cells > cells.mean()).tobytes())
