"""Whether a version becomes the champion of its data. docs/review.md states the rule."""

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
from glyphline.tracking.registry import Registry


# MERGED pipeline.register.compare: Two models, scored afresh on the same test records.
class Comparison(BaseModel, frozen=True):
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


def readings(model: Path, shards: Sequence[Path], manifest: Manifest) -> list[Pair]:
    """With the model's own pattern, as it would ship.

    They are folded as the labels were, or a model from before a change of case would get all wrong.
    """
    used = manifest.params.get("convert", {})
    folds = used.get("label_case", "keep"), used.get("drop_spaces", False)
    reader = Reader(model)
    records = tracked(read_records(shards), "comparing", manifest.counts["test"])
    return [(r.text, clean_text(reader.read(r.pixels).text, *folds)) for r in records]


# MERGED pipeline.register.overlap: Whether two sets of records share samples, whatever their names, height or colour.
_SAMPLES = 64
_GRID = (16, 4)  # 64 bits
_MAX_DIFFERENT_BITS = 8
_SHARED = 0.25


def sketch(records: Iterable[Record]) -> str:
    """The label's checksum and the rough look of a few. A short label can be guessed back."""
    picked = heapq.nsmallest(_SAMPLES, records, key=lambda record: zlib.crc32(record.key.encode()))
    return " ".join(f"{_checksum(record):x}-{_look(record):x}" for record in picked)


def shares_samples(sketched: str, records: Iterable[Record]) -> bool:
    unfound: defaultdict[int, list[int]] = defaultdict(list)
    for sample in (samples := sketched.split()):
        checksum, look = (int(part, 16) for part in sample.split("-"))
        unfound[checksum].append(look)
    for record in records if samples else ():
        if looks := unfound.get(_checksum(record)):
            own = _look(record)
            looks[:] = [bits for bits in looks if (bits ^ own).bit_count() > _MAX_DIFFERENT_BITS]
    return bool(samples) and sum(map(len, unfound.values())) <= (1 - _SHARED) * len(samples)


def _checksum(record: Record) -> int:
    return zlib.crc32(record.text.lower().replace(" ", "").encode())  # `convert` may fold either


def _look(record: Record) -> int:
    cells = np.asarray(to_image(record.pixels).convert("L").resize(_GRID, Image.Resampling.BOX))
    return int.from_bytes(np.packbits(cells > cells.mean()).tobytes())


# MERGED pipeline.register.promotion: Whether a version becomes the champion of its data. docs/review.md states the rule.
log = logging.getLogger(__name__)

CHAMPION = "champion"

_STORED_SKETCH = "glyphline_test_sketch"  # in the metadata of versions from earlier releases
_CHAMPIONS = re.compile(rf"{CHAMPION}(-[\w-]+)?")
_FAMILIAR = 0.5  # the share of test images that a champion reads, if they are of its own kind


class Promotion(BaseModel, frozen=True):
    alias: str | None  # that the version holds after this
    reason: str  # goes into Markdown: none of the user's text, and no @, which becomes a link
    comparison: Comparison | None = None


def decide(
    registry: Registry,
    version: int,
    model: Path,
    scored: Evaluation,
    records: Path | None,
    settings: RegisterSettings,
) -> Promotion:
    aliases = registry.aliases()
    champions = {alias: aliases[alias] for alias in sorted(aliases) if _CHAMPIONS.fullmatch(alias)}
    if held := next((alias for alias in champions if champions[alias] == version), None):
        return Promotion(alias=held, reason=f"It is the {held} already.")
    if DVC_EXPERIMENT in os.environ and not settings.promote_experiments:
        return _refusal(
            "experiments are chosen by val_accuracy in `dvc exp show`. Apply the best, and run "
            "`dvc repro --force --single-item register`"
        )
    if (accuracy := scored.score.accuracy) < (least := settings.min_accuracy):
        return _refusal(f"{accuracy:.2%} is below register.min_accuracy, {least:.2%}")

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
    apart = "the champion so far reads unrelated data, so the two do not compete"
    reason = apart if champions else "there was no champion"
    return Promotion(alias=alias, reason=f"Promoted to {alias}: {reason}.")


def _challenge(
    registry: Registry, alias: str, rival: int, model: Path, records: Path, significance: float
) -> Promotion | None:
    """None if version `rival` is the champion of other data."""
    manifest, challenger = Manifest.load(records), OnnxModel(model)
    test = manifest.checked_shards(records, "test"), manifest
    with tempfile.TemporaryDirectory() as folder:
        file, tags, metadata, run = registry.fetch(rival, Path(folder))
        champion, its_readings = OnnxModel(file).info, readings(file, *test)

    sketched = metadata.get(_STORED_SKETCH) or (sample_facts(run).test_sketch if run else "")
    shards = filter(Path.is_file, (records / shard.name for shard in manifest.shards))
    if not (
        champion.data_hash in (manifest.data_hash, challenger.info.data_hash)
        or (
            score(its_readings).accuracy >= _FAMILIAR
            and challenger.alphabet.spells(champion.alphabet)
        )
        or shares_samples(sketched, read_records(shards))
    ):
        return None

    comparison = Comparison.of(rival, its_readings, readings(model, *test))
    if not comparison.won:
        return _refusal(f"it does not beat version {rival}, with {comparison}", comparison)
    # Records with less detail than the champion takes would make a worse model look better.
    if manifest.height < champion.height or manifest.channels < champion.channels:
        with suppress(KeyError, ValueError):  # a user can edit tags
            if round(comparison.challenger.accuracy, 4) <= (own := float(tags["test_accuracy"])):
                return _refusal(
                    f"it has {comparison}, but these have less height or colour than version "
                    f"{rival} takes, which read {own:.2%} of its own",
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
    own = f"{CHAMPION}-{'-'.join(re.findall('[a-z0-9]+', data_name.lower())) or 'data'}"
    names = (CHAMPION if n == 0 else own if n == 1 else f"{own}-{n}" for n in count())
    return next(name for name in names if name not in taken)
