"""Whether a version becomes the champion of its data. docs/review.md states the rule."""

import logging
import os
import re
import tempfile
from collections.abc import Collection
from contextlib import suppress
from itertools import count
from pathlib import Path

from pydantic import BaseModel

from glyphline.core.errors import GlyphlineError
from glyphline.core.project import DVC_EXPERIMENT
from glyphline.core.scores import score
from glyphline.model.sample_facts import sample_facts
from glyphline.pipeline.register.compare import Comparison, readings
from glyphline.pipeline.register.overlap import shares_samples
from glyphline.pipeline.register.settings import RegisterSettings
from glyphline.reading.onnx_model import OnnxModel
from glyphline.records.manifest import Manifest
from glyphline.records.shards import read_records
from glyphline.report.evaluation import Evaluation
from glyphline.tracking.registry import Registry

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
