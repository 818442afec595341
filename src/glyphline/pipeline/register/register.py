"""Adding an evaluated model to the MLflow registry, and promoting it if it is better."""

import base64
import io
import logging
import os
import shutil
import tempfile
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

import glyphline.tracking  # noqa: F401  # it must set MLflow up before `serving` imports that
from glyphline.core.errors import GlyphlineError
from glyphline.core.project import CHAMPION_FILE
from glyphline.core.scores import Score
from glyphline.files.outputs import atomic_file
from glyphline.files.stored import VersionedJson, file_sha256, has_sha256
from glyphline.model.sample_facts import sample_facts
from glyphline.model_info import ModelInfo
from glyphline.pipeline.register.evidence import Contender
from glyphline.pipeline.register.promotion import Promotion, decide_promotion, is_champion
from glyphline.pipeline.register.settings import RegisterSettings
from glyphline.pipeline.register.sketch import sketch
from glyphline.reading.onnx_model import OnnxModel
from glyphline.reading.serving import LOADER_MODULE, PARAMS
from glyphline.records.manifest import Manifest
from glyphline.records.shards import read_records
from glyphline.report.evaluation import Evaluation
from glyphline.tracking.registry import Registry, registry_lock
from glyphline.tracking.run import Run
from glyphline.tracking.runs import run_of

log = logging.getLogger(__name__)

_DESCRIPTION = (
    "Reads short text from images. The version with the alias `champion` is the best so far; other "
    "data has a `champion-NAME` of its own. Each version says why it was promoted or not."
)


class Registration(VersionedJson):
    FILE = "promotion.json"  # in the run
    WRITER = "register"

    format_version: int = 1
    name: str
    version: int
    run_id: str
    promotion: Promotion | None = None
    champion_sha256: str | None = None  # of the `CHAMPION_FILE` beside it


def register(
    model: Path,
    report: Path,
    settings: RegisterSettings,
    records: Path | None = None,
    out: Path | None = None,
) -> tuple[Registration, bool]:
    """The registration, and whether a version was added for it.

    `out` is where the caller will store that, and the champion's file goes beside it.
    """
    info, evaluation = (loaded := OnnxModel(model)).info, Evaluation.load(report)
    if (sha256 := file_sha256(model)) != evaluation.model_sha256:
        raise GlyphlineError(
            f"{report} is the report of another model. Run `glyphline evaluate` on {model}."
        )
    records, facts = _test_records(records, report, evaluation), sample_facts(info.run_id, model)

    with (
        run_of(info, sha256, evaluation.data_hash, evaluation.data_name) as run,
        registry_lock(run.client, settings.name),
    ):
        registry = Registry(run, name := settings.name)
        if known := registry.version_of(sha256):
            version = known
            log.info("This file is version %d already, so no version was added.", version)
        else:
            if records:
                tests = read_records(Manifest.load(records).checked_shards(records, "test"))
                facts.model_copy(update={"test_sketch": sketch(tests)}).log_to(run)
            metrics, params = evaluation.tracked_metrics(), PARAMS | {"multi_view": info.multi_view}
            model_id = registry.log_model(
                model, LOADER_MODULE, params, _example(info), metrics, bool(info.locator)
            )
            tags = _score_tags("test", evaluation.score)
            tags |= _score_tags("held_out", info.estimate) if info.estimate else {}
            tags |= {"data_hash": info.data_hash, "model_sha256": sha256}
            version = registry.add(model_id, tags, _DESCRIPTION)
            estimate = f", and {info.estimate} held-out labels" if info.estimate else ""
            registry.describe(version, "Accuracy", f"{evaluation.score} test images{estimate}.")
        promotion = decide_promotion(
            registry, version, Contender(loaded, facts), evaluation, records, settings
        )
        receipt = Registration(name=name, version=version, run_id=run.id, promotion=promotion)
        log.info("%s", promotion.reason)
        # A version that is registered again keeps the record of how it won or lost.
        promoted = promotion.alias and registry.aliases().get(promotion.alias) != version
        if promoted or promotion.comparison or not known:
            _record_decision(receipt, promotion, registry, run)
        log.info("Now %s.", _champions(registry.aliases()))
        if out:
            champion = _write_champion(registry, version, promotion, model, out)
            receipt = receipt.model_copy(update={"champion_sha256": champion})
        return receipt, not known


def _score_tags(images: str, found: Score) -> dict[str, str]:
    return {
        f"{images}_accuracy": f"{found.accuracy:.4f}",
        f"{images}_interval": f"{found.accuracy_low:.4f} to {found.accuracy_high:.4f}",
        f"{images}_count": str(found.count),
    }


def _write_champion(
    registry: Registry, version: int, promotion: Promotion, model: Path, receipt: Path
) -> str | None:
    """Returns the file's hash, if it is ours. Where no champion is known, it stays as it is."""
    file, before = receipt.with_name(CHAMPION_FILE), Registration.own(receipt)

    def is_own(path: Path) -> bool:
        written = before and before.champion_sha256 and has_sha256(path, before.champion_sha256)
        return bool(written) or bool(path.is_file() and registry.version_of(file_sha256(path)))

    champions = [number for alias, number in registry.aliases().items() if is_champion(alias)]
    number = version if promotion.alias else promotion.champion_version
    number = number or (champions[0] if len(champions) == 1 and not os.path.lexists(file) else None)
    try:
        if number and not (file.exists() and file.samefile(model)):
            with (
                atomic_file(file, ".onnx", is_own) as path,
                tempfile.TemporaryDirectory() as folder,
            ):
                shutil.copyfile(
                    model if number == version else registry.fetch(number, Path(folder)).file, path
                )
            log.info("%s is version %d.", file, number)
    except GlyphlineError as error:  # the registry has been changed, and its receipt must follow
        log.warning("The champion was not written. %s", error)
    return file_sha256(file) if is_own(file) else None


def _example(info: ModelInfo) -> str:
    """A PNG in base64. It is drawn, as it ships with the model and a test image must not."""
    text = "".join(filter(str.isalnum, filter(str.isascii, info.alphabet)))[:5] or "0123"
    image = Image.new("L", (24 * len(text) + 12, 32), "white")
    ImageDraw.Draw(image).text((6, 0), text, "black", ImageFont.load_default(26))
    image.save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()


def _champions(aliases: dict[str, int]) -> str:
    champions = [
        f"@{alias} is version {version}"
        for alias, version in sorted(aliases.items())
        if is_champion(alias)
    ]
    return ", ".join(champions) or "no version is the champion"


def _test_records(named: Path | None, report: Path, evaluation: Evaluation) -> Path | None:
    """Those that the report was made from: where the user says, or else where they were then."""
    if named:
        if Manifest.load(named).data_hash != evaluation.data_hash:
            raise GlyphlineError(
                f"{report} was made from other records than {named}. Evaluate the model again."
            )
        return named
    found = report.resolve() / evaluation.records
    if (found / Manifest.FILE).is_file() and Manifest.load(found).data_hash == evaluation.data_hash:
        return found
    return None


def _record_decision(
    receipt: Registration, promotion: Promotion, registry: Registry, run: Run
) -> None:
    version, comparison = receipt.version, promotion.comparison
    if promotion.alias:
        registry.set_alias(promotion.alias, version)
    tags = {"promoted": "yes" if promotion.alias else "no"}
    registry.annotate(version, tags)
    registry.describe(version, "Decision", promotion.reason)
    run.set_tags(tags)
    run.describe("Registry", f"version {version}. {promotion.reason}")
    if comparison:
        registry.annotate(version, {"compared_with_version": str(comparison.champion_version)})
        run.log_metrics({"champion_test_accuracy": comparison.champion.accuracy})
        if promotion.alias:
            replaced = f"by version {version}, with {comparison}."
            registry.describe(comparison.champion_version, "Replaced", replaced)
    with tempfile.TemporaryDirectory() as folder:
        receipt.save(Path(folder))
        run.log_file(Path(folder, Registration.FILE), "report")
