"""Whether a new version becomes the champion: the best registered model for its data.

A challenger competes only with a champion for the same kind of data. Both are then scored on the
images that neither was trained on, and the challenger must be significantly better.
"""

import logging
import os
import re
import tempfile
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

from pydantic import BaseModel

from glyphline.core.errors import GlyphlineError
from glyphline.core.project import DVC_EXPERIMENT
from glyphline.core.scores import Pair, Score, score
from glyphline.model.sample_facts import SampleFacts, sample_facts
from glyphline.pipeline.register.evidence import (
    Contender,
    Duel,
    held_out_duels,
    read_test_split,
    unseen_tests,
    was_trained_on_many,
)
from glyphline.pipeline.register.settings import RegisterSettings
from glyphline.pipeline.register.sketch import shares_samples
from glyphline.reading.onnx_model import OnnxModel
from glyphline.records.manifest import Manifest
from glyphline.records.shards import read_records
from glyphline.report.comparison import Difference
from glyphline.report.evaluation import Evaluation
from glyphline.report.readings import unboxed_keys
from glyphline.tracking.registry import Registry

log = logging.getLogger(__name__)

_CHAMPION = "champion"
_SKETCH_KEY = "glyphline_test_sketch"  # in the metadata of versions from earlier releases
_CHAMPION_ALIAS = re.compile(rf"{_CHAMPION}(-[\w-]+)?")
_MIN_RELATED_ACCURACY = 0.5  # that a champion has on test images of its own kind of data
_MIN_HEIGHT_SHARE = 0.8  # of the champion's. The height that `convert` chooses varies by less.
_MAX_READING_LOSS = 0.01  # of accuracy in the true boxes, that a locator makes up for


class Comparison(BaseModel, frozen=True):
    """Two models, scored on the same images."""

    champion_version: int
    champion: Score
    challenger: Score
    only_champion_right: int
    only_challenger_right: int
    p_value: float | None = None  # the chance that an equal model would gain as much
    held_out: int = 0  # of the images, those that are not from the test split

    @classmethod
    def of(cls, version: int, duels: Sequence[Duel], held_out: int = 0) -> "Comparison | None":
        if not duels:
            return None
        champion, challenger = (
            [(d.label, d.theirs) for d in duels],
            [(d.label, d.ours) for d in duels],
        )
        difference = Difference.of(champion, challenger)
        return cls(
            champion_version=version,
            champion=difference.other,
            challenger=score(challenger),
            only_champion_right=difference.lost,
            only_challenger_right=difference.gained,
            p_value=difference.p_better,
            held_out=held_out,
        )

    @property
    def won(self) -> bool:
        ours, theirs = self.challenger, self.champion
        return (ours.accuracy, -ours.cer) > (theirs.accuracy, -theirs.cer)

    @property
    def has_lost(self) -> bool:
        return self.only_champion_right > self.only_challenger_right

    def is_gain(self, significance: float) -> bool:
        return self.won and (self.p_value or 0) <= significance

    def __str__(self) -> str:
        ours, theirs = self.challenger, self.champion
        figures = f"{ours.accuracy:.2%} against {theirs.accuracy:.2%}"
        if ours.accuracy == theirs.accuracy:
            figures = f"{ours.accuracy:.2%} each, CER {ours.cer:.2%} against {theirs.cer:.2%}"
        images = f"{ours.count - self.held_out:,} test"
        images += f" and {self.held_out:,} held-out" if self.held_out else ""
        return (
            f"{figures} on the same {images} images ({self.only_challenger_right:,} "
            f"gained, {self.only_champion_right:,} lost)"
        )


class Promotion(BaseModel, frozen=True):
    alias: str | None  # that the version holds after this
    reason: str  # goes into Markdown: none of the user's text, and no @, which becomes a link
    comparison: Comparison | None = None
    champion_version: int | None = None  # that stays the champion of its data, if that is known


def is_champion(alias: str) -> bool:
    return bool(_CHAMPION_ALIAS.fullmatch(alias))


def decide_promotion(
    registry: Registry,
    version: int,
    ours: Contender,
    scored: Evaluation,
    records: Path | None,
    settings: RegisterSettings,
) -> Promotion:
    aliases = registry.aliases()
    champions = {alias: aliases[alias] for alias in sorted(aliases) if is_champion(alias)}
    if held := next((alias for alias in champions if champions[alias] == version), None):
        return Promotion(alias=held, reason=f"It is the {held} already.")
    if DVC_EXPERIMENT in os.environ and not settings.promote_experiments:
        return _refusal(
            "experiments are chosen by val_accuracy or held_out_accuracy in `dvc exp show`. Apply "
            "the best, and run `dvc repro --force --single-item register`"
        )
    if (accuracy := scored.score.accuracy) < (minimum := settings.min_accuracy):
        return _refusal(f"{accuracy:.2%} is below register.min_accuracy, {minimum:.2%}")

    for alias, rival in champions.items():
        name = f"version {rival} ({alias})"
        if records is None:
            return _refusal(f"comparing it with {name} needs the test records, in --records")
        try:
            if outcome := _challenge(registry, alias, rival, ours, records, settings.significance):
                return outcome
        except GlyphlineError as error:
            log.warning("Cannot load %s: %s", name, error)
            return _refusal(f"{name} could not be loaded. Restore its files, or remove that alias")

    alias = _free_alias(scored.data_name, aliases)
    apart = "the existing champion is for unrelated data, so the two do not compete"
    reason = apart if champions else "there was no champion"
    return Promotion(alias=alias, reason=f"Promoted to {alias}: {reason}.")


def _challenge(
    registry: Registry, alias: str, rival: int, ours: Contender, records: Path, significance: float
) -> Promotion | None:
    """None if version `rival` is the champion of other data."""
    manifest, challenger = Manifest.load(records), ours.model
    test = records, manifest
    with tempfile.TemporaryDirectory() as folder:
        file, tags, metadata, run = registry.fetch(rival, Path(folder))
        champion = (holder := OnnxModel(file)).info
    theirs = Contender(holder, sample_facts(run) if run else SampleFacts())
    # Without any box, the whole photographs are all that there is to compare on.
    unboxed = len(unboxed_keys(*test)) == manifest.counts["test"]
    its_readings = read_test_split(holder, *test, whole=unboxed)

    sketched = metadata.get(_SKETCH_KEY) or theirs.facts.test_sketch
    shards = filter(Path.is_file, (records / shard.name for shard in manifest.shards))
    if not (
        champion.data_hash in (manifest.data_hash, challenger.info.data_hash)
        or (
            score(list(its_readings.values())).accuracy >= _MIN_RELATED_ACCURACY
            and challenger.alphabet.spells(champion.alphabet.replace("-", ""))  # added to numbers
        )
        or shares_samples(sketched, read_records(shards))
        or was_trained_on_many(theirs, *test)
    ):
        return None

    def refusal(reason: str, comparison: Comparison | None = None) -> Promotion:
        return _refusal(reason, comparison).model_copy(update={"champion_version": rival})

    def on_test(its: Mapping[str, Pair], whole: bool) -> list[Duel]:
        return unseen_tests(theirs, ours, its, read_test_split(challenger, *test, whole), *test)

    duels = on_test(its_readings, unboxed)
    comparison = Comparison.of(rival, duels)
    if holder.locator and not challenger.locator:
        return refusal(
            f"it has no locator, and version {rival} finds text in whole photographs. Start from "
            "that model to keep its locator, or move the alias yourself",
            comparison,
        )
    if challenger.locator and manifest.photographs and not unboxed:
        # A champion without a locator loses on whole photographs, however well it reads.
        behind = comparison.champion.accuracy - comparison.challenger.accuracy if comparison else 0
        if not holder.locator and behind > _MAX_READING_LOSS:
            return refusal(
                f"it finds text, but in the true boxes it reads worse than version {rival}, with "
                f"{comparison}",
                comparison,
            )
        duels = on_test(read_test_split(holder, *test, whole=True), True)
        comparison = Comparison.of(rival, duels)

    # The challenger's held-out readings are those of its folds, which are weaker than it is. So
    # they are only asked where the test split does not already show a gain.
    if not (comparison and comparison.is_gain(significance)) and (
        more := held_out_duels(theirs, ours, *test)
    ):
        on_tests, duels = comparison, duels + more
        comparison = Comparison.of(rival, duels, held_out=len(more))
        unpicked = Comparison.of(
            rival, [duel for duel in duels if not duel.picked], sum(not d.picked for d in more)
        )
        if comparison and comparison.won:
            if unpicked and unpicked.has_lost and any(duel.picked for duel in duels):
                return refusal(
                    f"it gains on the picked images, which version {rival} found hard, but on the "
                    f"others it has {unpicked}",
                    comparison,
                )
            if (
                on_tests
                and on_tests.has_lost
                and manifest.params.get("convert", {}).get("test_source")
            ):
                return refusal(
                    f"it does not beat version {rival} on convert.test_source, with {on_tests}",
                    on_tests,
                )
    if not comparison:
        return refusal(
            f"it or version {rival} was trained on every test image. Name new ones in "
            "convert.test_source"
        )
    if not comparison.won:
        return refusal(f"it does not beat version {rival}, with {comparison}", comparison)
    # Records with less detail than the champion takes would make a worse model look better.
    less_high = manifest.height < _MIN_HEIGHT_SHARE * champion.height
    fair = Comparison.of(rival, [duel for duel in duels if not duel.picked])
    if fair and (less_high or manifest.channels < champion.channels):
        with suppress(KeyError, ValueError):  # a user can edit tags
            estimated = comparison.held_out and champion.estimate
            own = estimated.accuracy if estimated else float(tags["test_accuracy"])
            if round(fair.challenger.accuracy, 4) <= own:
                return refusal(
                    f"it has {comparison}, but these have less height or colour than version "
                    f"{rival} takes, whose accuracy on its own records was {own:.2%}. For a fair "
                    f"comparison, set convert.height={champion.height} and "
                    f"convert.color={str(champion.channels == 3).lower()}",
                    comparison,
                )
    if not comparison.is_gain(significance):
        return refusal(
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
