"""Whether a version becomes the champion of its data."""

import logging
import re
import tempfile
from collections.abc import Collection
from contextlib import suppress
from itertools import count
from pathlib import Path

from pydantic import BaseModel

from glyphline.data.manifest import Manifest
from glyphline.data.records import read_records
from glyphline.errors import GlyphlineError
from glyphline.reading.onnx_model import OnnxModel
from glyphline.review.contest import Comparison, readings
from glyphline.review.kinship import shares_samples
from glyphline.review.report import Evaluation
from glyphline.tracking.registry import Fetched, Registry

log = logging.getLogger(__name__)

CHAMPION = "champion"
SKETCH = "glyphline_test_sketch"  # in a logged model's metadata

_LEAST_ACCURACY, _FAMILIAR = 0.1, 0.5  # at all, and as a share of a champion's own


class Promotion(BaseModel, frozen=True):
    alias: str | None  # that the version holds after this
    reason: str  # goes into Markdown: none of the user's text, and no @, which becomes a link
    comparison: Comparison | None = None


def decide(
    registry: Registry,
    version: int,
    model: Path,
    evaluation: Evaluation,
    records: Path | None,
    min_accuracy: float,
) -> Promotion:
    aliases = registry.aliases()
    champions = {name: aliases[name] for name in sorted(aliases) if _is_champion(name)}
    if held := next((name for name in champions if champions[name] == version), None):
        return Promotion(alias=held, reason=f"It is the {held} already.")
    if (accuracy := evaluation.score.accuracy) < min_accuracy:
        reason = f"{accuracy:.2%} is below register.min_accuracy, {min_accuracy:.2%}"
        return Promotion(alias=None, reason=f"Not promoted: {reason}.")

    for alias, rival in champions.items():
        holder = f"version {rival} ({alias})"
        if records is None:
            reason = f"comparing it with {holder} needs the test records. Name them with --records"
            return Promotion(alias=None, reason=f"Not promoted: {reason}.")
        with tempfile.TemporaryDirectory() as folder:
            try:
                champion = _Champion(rival, registry.fetch(rival, Path(folder)), records)
            except GlyphlineError as error:
                log.warning("Cannot load %s: %s", holder, error)
                reason = f"{holder} could not be loaded. Restore its files, or remove that alias"
                return Promotion(alias=None, reason=f"Not promoted: {reason}.")
            if champion.is_related(OnnxModel(model)):
                return champion.challenged_by(model, alias)

    alias = _free_alias(evaluation.data_name, aliases)
    reason = "there was no champion"
    if champions:
        reason = "the champion so far reads unrelated data, so the two do not compete"
    return Promotion(alias=alias, reason=f"Promoted to {alias}: {reason}.")


class _Champion:
    def __init__(self, version: int, fetched: Fetched, records: Path) -> None:
        self._version, self._fetched, self._records = version, fetched, records
        self._info, self._manifest = OnnxModel(fetched.file).info, Manifest.load(records)
        self._test = self._manifest.checked_shards(records, "test"), self._manifest
        self._pairs = readings(fetched.file, *self._test)
        self._own_accuracy = 0.0  # on its own test records
        with suppress(KeyError, ValueError):  # a user can edit tags
            self._own_accuracy = float(fetched.tags["test_accuracy"])

    def is_related(self, challenger: OnnxModel) -> bool:
        """The data is the same, or shares samples, or is new and yet familiar to the champion."""
        if self._info.data_hash in (self._manifest.data_hash, challenger.info.data_hash):
            return True
        accuracy = sum(label == reading for label, reading in self._pairs) / len(self._pairs)
        familiar = accuracy >= max(_LEAST_ACCURACY, _FAMILIAR * self._own_accuracy)
        if familiar and challenger.alphabet.spells(self._info.alphabet):
            return True
        shards = (self._records / shard.name for shard in self._manifest.shards)
        samples = read_records(filter(Path.is_file, shards))
        return shares_samples(self._fetched.metadata.get(SKETCH, ""), samples)

    def challenged_by(self, model: Path, alias: str) -> Promotion:
        comparison = Comparison.of(self._version, self._pairs, readings(model, *self._test))
        info, manifest, rival = self._info, self._manifest, f"version {self._version}"
        # Records with less detail than the champion takes would make a worse model look better.
        hobbled = manifest.height < info.height or manifest.channels < info.channels
        if not comparison.won:
            reason = f"Not promoted: it does not beat {rival}, with {comparison}."
        elif hobbled and round(comparison.challenger.accuracy, 4) <= self._own_accuracy:
            reason = (
                f"Not promoted: it has {comparison}, but these have less height or colour than "
                f"{rival} takes, which read {self._own_accuracy:.2%} of its own."
            )
        else:
            reason = f"Promoted to {alias}: it beats {rival}, with {comparison}."
            return Promotion(alias=alias, reason=reason, comparison=comparison)
        return Promotion(alias=None, reason=reason, comparison=comparison)


def _is_champion(alias: str) -> bool:
    return re.fullmatch(rf"{CHAMPION}(-[\w-]+)?", alias) is not None


def _free_alias(data_name: str, taken: Collection[str]) -> str:
    own = f"{CHAMPION}-{'-'.join(re.findall('[a-z0-9]+', data_name.lower())) or 'data'}"
    names = (CHAMPION if n == 0 else own if n == 1 else f"{own}-{n}" for n in count())
    return next(name for name in names if name not in taken)
