"""Scoring an exported model on the test split."""

import json
import logging
from pathlib import Path

from glyphline import tracking
from glyphline.data.manifest import Manifest
from glyphline.data.records import read_records
from glyphline.data.sample import Record
from glyphline.images import USUAL_HEIGHT, to_image
from glyphline.outputs import whole_folder
from glyphline.progress import tracked
from glyphline.reading.onnx_model import OnnxModel
from glyphline.reading.reader import Reader, Reading
from glyphline.review.coverage_chart import draw_coverage
from glyphline.review.report import (
    COVERAGE_FILE,
    EXAMPLE_FILE,
    METRICS_FILE,
    READINGS_FILE,
    SAMPLES_FILE,
    Evaluation,
)
from glyphline.review.settings import EvaluateSettings
from glyphline.review.sheet import draw_sheet
from glyphline.review.trust import Outcome, Trust
from glyphline.scores import score
from glyphline.stored import file_sha256

log = logging.getLogger(__name__)

_FILES = (METRICS_FILE, READINGS_FILE, SAMPLES_FILE, EXAMPLE_FILE)


def evaluate(model_file: Path, records: Path, out: Path, settings: EvaluateSettings) -> Evaluation:
    model, manifest = OnnxModel(model_file), Manifest.load(records)
    _check_sizes(model, records, manifest)
    shards = manifest.checked_shards(records, "test")
    if manifest.data_hash != model.info.data_hash:
        log.warning(
            "%s was trained on other records. The score is fair only if those did not include "
            "these test images.",
            model_file,
        )
    if unknown := "".join(sorted(set(manifest.alphabet) - set(model.info.alphabet))):
        log.warning("The model's alphabet lacks %r, so it cannot read such labels.", unknown[:40])

    reader = Reader(model_file)
    with whole_folder(out, Evaluation.FILE, _FILES, leftovers=[COVERAGE_FILE]) as folder:
        outcomes: list[Outcome] = []
        pairs: list[tuple[str, str]] = []
        samples: list[tuple[Record, Reading]] = []
        with (folder / READINGS_FILE).open("w", encoding="utf-8") as readings:
            for record in tracked(read_records(shards), "reading", manifest.counts["test"]):
                reading = reader.read(record.pixels)
                outcomes.append(Outcome(reading.confidence, reading.text == record.text))
                pairs.append((record.text, reading.text))
                row = {"key": record.key, "text": record.text, "reading": reading.text}
                print(json.dumps({**row, "confidence": reading.confidence}), file=readings)
                if len(samples) < settings.samples:
                    samples.append((record, reading))

        result = score(pairs)
        trust = Trust.of(outcomes, _validated(reader, records, manifest), settings.wanted_accuracy)
        evaluation = Evaluation(
            model_sha256=file_sha256(model_file),
            data_hash=manifest.data_hash,
            score=result,
            trust=trust,
            pattern=model.info.pattern,
        )
        evaluation.save(folder)
        (folder / METRICS_FILE).write_text(json.dumps(evaluation.metrics(), indent=2) + "\n")
        title = (
            f"The first {len(samples)} of {result.count:,} test images, with reading and "
            f"confidence. Whole-string accuracy on all: {result.accuracy:.1%}"
        )
        draw_sheet(folder / SAMPLES_FILE, title, samples)
        draw_coverage(folder / COVERAGE_FILE, trust)
        to_image(samples[0][0].pixels).save(folder / EXAMPLE_FILE)

    with tracking.run_of(model.info, manifest.data_hash) as run:
        run.log_metrics(evaluation.tracked_metrics())
        for name in (METRICS_FILE, READINGS_FILE, SAMPLES_FILE, COVERAGE_FILE):
            run.log_file(out / name, "report")
    return evaluation


def _validated(reader: Reader, records: Path, manifest: Manifest) -> list[Outcome]:
    """Records that only serve to test a model may have no validation split."""
    if not (count := manifest.counts["val"]):
        return []
    outcomes = []
    for record in tracked(read_records(manifest.checked_shards(records, "val")), "reading", count):
        reading = reader.read(record.pixels)
        outcomes.append(Outcome(reading.confidence, reading.text == record.text))
    return outcomes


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
