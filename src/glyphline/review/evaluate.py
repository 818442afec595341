"""Scoring an exported model on the test split, and ranking the labels of every split."""

import json
import logging
import os
from collections.abc import Sequence
from pathlib import Path

from glyphline.data.manifest import Manifest
from glyphline.data.records import read_records
from glyphline.data.sample import Record, Split
from glyphline.errors import GlyphlineError
from glyphline.images import USUAL_HEIGHT, to_image
from glyphline.outputs import whole_folder
from glyphline.progress import tracked
from glyphline.reading.onnx_model import OnnxModel
from glyphline.reading.reader import Reader, Reading
from glyphline.review.charts import coverage_chart
from glyphline.review.page import render_page
from glyphline.review.report import (
    COVERAGE_FILE,
    EXAMPLE_FILE,
    METRICS_FILE,
    PAGE_FILE,
    READINGS_FILE,
    SAMPLES_FILE,
    SUSPECTS_FILE,
    Evaluation,
)
from glyphline.review.settings import EvaluateSettings
from glyphline.review.sheet import draw_sheet
from glyphline.review.suspects import rank_suspects, write_suspects
from glyphline.review.trust import Outcome, Trust
from glyphline.scores import score
from glyphline.stored import file_sha256
from glyphline.tracking.runs import run_of

log = logging.getLogger(__name__)

_LOGGED = (PAGE_FILE, SUSPECTS_FILE, METRICS_FILE, READINGS_FILE, SAMPLES_FILE, COVERAGE_FILE)
# What a `dvc.yaml` from an earlier `init` does not list, and the locks of an open spreadsheet.
_LEFTOVERS = (COVERAGE_FILE, PAGE_FILE, SUSPECTS_FILE, f"*~*{SUSPECTS_FILE}*")


def evaluate(model_file: Path, records: Path, out: Path, settings: EvaluateSettings) -> Evaluation:
    model, manifest = OnnxModel(model_file), Manifest.load(records)
    _check_sizes(model, records, manifest)
    shards = _usable_shards(records, manifest)
    if manifest.data_hash != model.info.data_hash:
        log.warning(
            "%s was trained on other records. The score is fair only if those did not include "
            "these test images.",
            model_file,
        )
    if unknown := "".join(sorted(set(manifest.alphabet) - set(model.info.alphabet))):
        log.warning("The model's alphabet lacks %r, so it cannot read such labels.", unknown[:40])

    reader = Reader(model_file)
    leftovers = _LEFTOVERS if (out / COVERAGE_FILE).is_file() else ()  # not just any report.html
    with whole_folder(out, Evaluation.FILE, [*_LOGGED, EXAMPLE_FILE], leftovers) as folder:
        outcomes: list[Outcome] = []
        pairs: list[tuple[str, str]] = []
        samples: list[tuple[Record, Reading]] = []
        with (folder / READINGS_FILE).open("w", encoding="utf-8") as readings:
            for record in tracked(read_records(shards["test"]), "reading", manifest.counts["test"]):
                reading = reader.read(record.pixels)
                outcomes.append(Outcome(reading.confidence, reading.text == record.text))
                pairs.append((record.text, reading.text))
                row = {"key": record.key, "text": record.text, "reading": reading.text}
                print(json.dumps({**row, "confidence": reading.confidence}), file=readings)
                if len(samples) < settings.samples:
                    samples.append((record, reading))

        validated = _outcomes(reader, shards.get("val", []), manifest.counts["val"])
        evaluation = Evaluation(
            model_sha256=file_sha256(model_file),
            data_hash=manifest.data_hash,
            score=score(pairs),
            trust=Trust.of(outcomes, validated, settings.wanted_accuracy),
            pattern=model.info.pattern,
            data_name=manifest.name,
            records=_path_from(out, records),
        )
        evaluation.save(folder)
        (folder / METRICS_FILE).write_text(json.dumps(evaluation.metrics(), indent=2) + "\n")
        _draw(folder, evaluation, samples)
        suspects = rank_suspects(model, shards, manifest)
        write_suspects(folder / SUSPECTS_FILE, suspects, records)
        page = render_page(model_file, model.info, manifest, shards, evaluation, suspects)
        (folder / PAGE_FILE).write_text(page, encoding="utf-8")

    _track(model, manifest, evaluation, out)
    return evaluation


def _usable_shards(records: Path, manifest: Manifest) -> dict[Split, list[Path]]:
    """Records that only serve to test a model need no other split."""
    shards: dict[Split, list[Path]] = {"test": manifest.checked_shards(records, "test")}
    for split, count in manifest.counts.items():
        if count and split not in shards:
            try:
                shards[split] = manifest.checked_shards(records, split)
            except GlyphlineError as error:
                log.warning("Leaving out the %s split. %s", split, error)
    return shards


def _outcomes(reader: Reader, shards: Sequence[Path], count: int) -> list[Outcome]:
    outcomes = []
    for record in tracked(read_records(shards), "reading", count) if shards else ():
        reading = reader.read(record.pixels)
        outcomes.append(Outcome(reading.confidence, reading.text == record.text))
    return outcomes


def _path_from(report: Path, records: Path) -> str:
    """Relative, so that the same project gives the same file wherever it lies."""
    try:
        path = Path(os.path.relpath(records.resolve(), report.resolve()))
    except ValueError:  # another drive, on Windows
        path = records.resolve()
    return path.as_posix().encode(errors="replace").decode()


def _draw(folder: Path, evaluation: Evaluation, samples: list[tuple[Record, Reading]]) -> None:
    assert evaluation.trust
    title = (
        f"The first {len(samples)} of {evaluation.score.count:,} test images, with reading and "
        f"confidence. Whole-string accuracy on all: {evaluation.score.accuracy:.1%}"
    )
    draw_sheet(folder / SAMPLES_FILE, title, samples)
    chart = coverage_chart(evaluation.trust, (7, 4.2), "Accuracy against coverage")
    chart.savefig(folder / COVERAGE_FILE, metadata={"Software": None})
    to_image(samples[0][0].pixels).save(folder / EXAMPLE_FILE)


def _track(model: OnnxModel, manifest: Manifest, evaluation: Evaluation, out: Path) -> None:
    result = evaluation.score
    with run_of(model.info, evaluation.model_sha256, manifest.data_hash, manifest.name) as run:
        if run.id != model.info.run_id:
            run.log_dataset(manifest, "evaluation")
        run.log_metrics(evaluation.tracked_metrics())
        for name in _LOGGED:
            run.log_file(out / name, "report")
        run.describe(
            "Test",
            f"{result.accuracy:.1%} of {result.count:,} images read wholly right (95% interval "
            f"{result.accuracy_low:.1%} to {result.accuracy_high:.1%}). [The report]"
            f"({run.link_to_file(f'report/{PAGE_FILE}')}) shows the errors, and what to fix.",
        )


def _check_sizes(model: OnnxModel, records: Path, manifest: Manifest) -> None:
    """Where `convert` chose more detail than the model takes, the images are reduced again."""
    info, chosen = model.info, manifest.choices
    higher = "convert.height" in chosen and manifest.height > info.height >= USUAL_HEIGHT
    colored = "convert.color" in chosen and manifest.channels > info.channels
    info.check_reads(
        records,
        info.height if higher else manifest.height,
        info.channels if colored else manifest.channels,
    )
    if higher:
        log.warning(
            "The images are resized a second time, which may move the score a little. "
            "Convert them with convert.height=%d to avoid that.",
            info.height,
        )
