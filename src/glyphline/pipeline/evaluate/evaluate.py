"""Scoring an exported model on the test split, and ranking the labels of every split."""

import json
import logging
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from glyphline import report
from glyphline.core.errors import GlyphlineError
from glyphline.core.progress import tracked
from glyphline.core.project import relative
from glyphline.core.scores import Score, score
from glyphline.files.outputs import atomic_directory
from glyphline.files.spreadsheets import write_csv
from glyphline.files.stored import file_sha256
from glyphline.images.decoding import DEFAULT_HEIGHT, Pixels, to_image, to_pixels
from glyphline.images.grid import RIGHT, WRONG, Caption, Cell, draw_grid, shown
from glyphline.images.samples import Split
from glyphline.model.sample_facts import SampleFacts, facts_beside, sample_facts
from glyphline.pipeline.evaluate.charts import coverage_chart
from glyphline.pipeline.evaluate.findings import OTHER_RECORDS_WARNING, confident_errors
from glyphline.pipeline.evaluate.next_step import Paths, Standing, next_step, source_of
from glyphline.pipeline.evaluate.page import MAX_CARDS, Shown, render_page
from glyphline.pipeline.evaluate.photographs import pictures
from glyphline.pipeline.evaluate.settings import EvaluateSettings
from glyphline.pipeline.evaluate.suspects import rank_suspects, write_suspects
from glyphline.reading.onnx_model import ExportedInfo, OnnxModel
from glyphline.reading.reader import Reader
from glyphline.records.manifest import Manifest
from glyphline.records.provenance import read_provenance, seen_keys
from glyphline.records.shards import ShardWriter, read_records
from glyphline.records.summary import SKIPPED_FILE
from glyphline.report.boxes import NOT_FOUND, MadeBoxes
from glyphline.report.calibration import CalibrationReport, OperatingPoint, outcomes_of
from glyphline.report.comparison import Difference
from glyphline.report.evaluation import Evaluation, Tenfold
from glyphline.report.held_out import held_out_rows
from glyphline.report.readings import (
    FINDING_METRICS,
    Finding,
    Place,
    Scored,
    cut_at,
    in_true_boxes,
    is_end_to_end,
    pairs_of,
    places_of,
    read_split,
)
from glyphline.tracking.runs import run_of

log = logging.getLogger(__name__)

_DIFFERENCES_COLUMNS = ("key", "text", "reading", "other_reading")

_SCORE_METRICS = set(Score.__annotations__)
_CALIBRATION_METRICS = {"ece", "threshold", "threshold_coverage", "threshold_accuracy"}


class OtherModel(NamedTuple):
    """A second model to score on the same test samples."""

    model: Path
    records: Path  # of the same samples, at the size that this model takes if that is known


def evaluate(
    model_file: Path,
    records: Path,
    out: Path,
    settings: EvaluateSettings,
    other_model: OtherModel | None = None,
    source: Path | None = None,
    made_from: Path | None = None,
) -> Evaluation:
    """If `records` were made from a `source` only to be scored, nothing is tracked.

    Otherwise, `made_from` may be their source, for advice to name it.
    """
    inputs = [model_file, records, source, *(other_model or ())]
    output = atomic_directory(out, _own_files, inputs)
    model, manifest = OnnxModel(model_file), Manifest.load(records)
    _check_sizes(model, records, manifest)
    shards = _usable_shards(records, manifest)
    if not (own_records := manifest.data_hash == model.info.data_hash):
        log.warning("%s %s", model_file, OTHER_RECORDS_WARNING)
    _warn_of_unknown_symbols(manifest.alphabet, model.info.alphabet)

    reader, info = Reader(model, min_confidence=0), model.info
    stored = _stored_facts(model_file, info, only_scored=bool(source))
    facts = stored if own_records and not source else SampleFacts()
    _warn_of_seen_tests(records, manifest, stored.trained_on)
    with output as folder, TemporaryDirectory(prefix="glyphline-") as scratch:
        made, places = MadeBoxes(records, manifest, facts.boxes), dict[str, Place]()
        for split in shards:
            places |= places_of(reader, records, manifest, split, facts.boxes)
        if manifest.photographs and manifest.photographs.unboxed:
            shards = _cut(shards, places, Path(scratch))
        test = _read_rows(reader, records, manifest, "test")
        usable = manifest.model_copy(
            update={"counts": {s: n * (s in shards) for s, n in manifest.counts.items()}}
        )
        held_out = held_out_rows(model, records, usable, stored.held_out, stored.trained_on)
        threshold = info.threshold.confidence if info.threshold else 0.0
        finding = None
        if end_to_end := is_end_to_end(reader, manifest):
            finding = Finding.of(test, pairs_of(in_true_boxes(reader, records, manifest)))
        with (folder / report.READINGS_FILE).open("w", encoding="utf-8") as file:
            file.writelines(_as_json(row, end_to_end, threshold) for row in test)

        outcomes = outcomes_of(test), outcomes_of(held_out)
        estimate = info.estimate if own_records and not source else None
        evaluation = Evaluation(
            model_sha256=file_sha256(model_file),
            data_hash=manifest.data_hash,
            score=score(pairs_of(test)),
            finding=finding,
            calibration=CalibrationReport.of(*outcomes, settings.wanted_accuracy, info.last_fit),
            estimate=estimate,
            unchecked=info.threshold and OperatingPoint.of(outcomes[0], threshold, doubts=True),
            tenfold=Tenfold.of([*test, *(held_out if facts.held_out else ())], threshold),
            pattern=model.info.pattern,
            data_name=manifest.name,
            records="" if source else _path_from(out, records),
            against=_compare(test, end_to_end, other_model, folder) if other_model else None,
        )
        if source and manifest.skipped:
            shutil.copy(records / SKIPPED_FILE, folder)
            log.warning(
                "%d sample(s) cannot be scored: see %s.", manifest.skipped, out / SKIPPED_FILE
            )

        (folder / report.METRICS_FILE).write_text(json.dumps(evaluation.metrics(), indent=2) + "\n")
        first, missed = test[: settings.samples], []
        images = [record.pixels for record in islice(read_records(shards["test"]), len(first))]
        to_image(images[0]).save(folder / report.EXAMPLE_FILE)
        if end_to_end and manifest.photographs:
            errors = sorted((row for row in test if row.outcome != "right"), key=_most_confident)
            drawn = pictures([*first, *errors[:MAX_CARDS]], records, manifest.photographs)
            images, missed = [to_pixels(p.image) for p in drawn[: len(first)]], drawn[len(first) :]
        _draw(folder, evaluation, list(zip(first, images, strict=True)))
        missing = {key for key, place in places.items() if not place.box}
        not_found = {row.key for row in made.of_origin(NOT_FOUND)}
        suspects = rank_suspects(model, shards, manifest, facts, missing, not_found)
        if advice := confident_errors(suspects):
            log.warning("%s", advice)
        write_suspects(folder / report.SUSPECTS_FILE, suspects, records, places)
        paths = Paths(model_file, out, source or source_of(manifest, made_from))
        step = next_step(Standing.of(evaluation, suspects), info, manifest, paths)
        evaluation = evaluation.model_copy(
            update={"advice": step.advice, "next_step": step.command}
        )
        charted = evaluation.calibration
        if evaluation.best_known is estimate and held_out:
            charted = CalibrationReport.of(outcomes[1], outcomes[1], settings.wanted_accuracy)
        assert charted
        page = render_page(
            model, manifest, shards, evaluation, Shown(suspects, missed, made, charted)
        )
        (folder / report.PAGE_FILE).write_text(page, encoding="utf-8")
        evaluation.save(folder)

    if not source:
        _track(model, records, manifest, evaluation, out)
    return evaluation


def _own_files(folder: Path) -> set[str]:
    """The files of an earlier report that are still as `evaluate` wrote them."""
    names = Evaluation.own_files(folder)
    # Git keeps the metrics, so they may be another commit's, or stand alone in a clone.
    with suppress(OSError, ValueError, TypeError):
        metrics = set(json.loads((folder / report.METRICS_FILE).read_bytes()))
        if metrics - _CALIBRATION_METRICS - FINDING_METRICS == _SCORE_METRICS:
            names.add(report.METRICS_FILE)
    return names


def _check_sizes(model: OnnxModel, records: Path, manifest: Manifest) -> None:
    """Where `convert` chose more detail than the model takes, the images are reduced again."""
    info, chosen = model.info, manifest.choices
    higher = "convert.height" in chosen and manifest.height > info.height >= DEFAULT_HEIGHT
    colored = "convert.color" in chosen and manifest.channels > info.channels
    height = info.height if higher else manifest.height
    info.check_reads(records, height, info.channels if colored else manifest.channels)
    if higher:
        log.warning(
            "The images are resized a second time, which may move the score a little. "
            "Convert them with convert.height=%d to avoid that.",
            info.height,
        )


def _warn_of_unknown_symbols(in_labels: str, in_model: str) -> None:
    if unknown := "".join(sorted(set(in_labels) - set(in_model))):
        log.warning("The model's alphabet lacks %r, so it cannot read such labels.", unknown[:40])
        for case in "lower", "upper":
            if set(getattr(unknown, case)()) <= set(in_model):
                log.warning("It has them in %s case: set convert.label_case=%s.", case, case)


def _stored_facts(model: Path, info: ExportedInfo, only_scored: bool) -> SampleFacts:
    if only_scored:  # without MLflow
        return SampleFacts(
            trained_on=(facts_beside(model, info.run_id) or SampleFacts()).trained_on
        )
    if info.hard_samples:  # as an earlier release stored them
        return SampleFacts(hard_samples=info.hard_samples)
    return sample_facts(info.run_id, model)


def _warn_of_seen_tests(records: Path, manifest: Manifest, trained_on: str | None) -> None:
    if seen := seen_keys(read_provenance(records, manifest, "test"), trained_on):
        log.warning(
            "The model was trained on %s of these test images, which flatters its score.",
            f"{len(seen):,}",
        )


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


def _cut(
    shards: Mapping[Split, list[Path]], places: Mapping[str, Place], folder: Path
) -> dict[Split, list[Path]]:
    """New shards in `folder`, with crops for the texts that the source gives no box."""
    with ShardWriter(folder) as writer:
        for split, files in shards.items():
            for record in cut_at(places, read_records(files)):
                writer.write(split, record)
    return {
        split: [folder / s.name for s in writer.shards() if s.split == split] for split in shards
    }


def _read_rows(reader: Reader, records: Path, manifest: Manifest, split: Split) -> list[Scored]:
    rows = read_split(reader, records, manifest, split)
    return list(tracked(rows, "reading", manifest.counts[split]))


def _as_json(row: Scored, end_to_end: bool, threshold: float) -> str:
    """A line of `readings.jsonl`."""
    found = {"key": row.key, "text": row.text, "reading": row.reading.text}
    place = {"box": row.box, "outcome": row.outcome} if end_to_end else {}
    confidence = row.reading.confidence
    reason = row.reading.reason or ("unsure" if confidence < threshold else None)
    doubt = {"doubtful": bool(reason), "reason": reason} if threshold else {}
    return json.dumps({**found, "confidence": confidence, **place, **doubt}) + "\n"


def _compare(
    ours: Sequence[Scored], end_to_end: bool, other_model: OtherModel, folder: Path
) -> Difference:
    """Compare with the other model, and list in `folder` where their readings differ."""
    manifest, reader = Manifest.load(other_model.records), Reader(other_model.model)
    by_key = {row.key: row for row in _read_rows(reader, other_model.records, manifest, "test")}
    if by_key.keys() != {row.key for row in ours}:
        raise GlyphlineError("Some images are too wide for one of the models. Leave those out.")
    if end_to_end != is_end_to_end(reader, manifest):
        which = other_model.model if end_to_end else "The first model"
        log.warning("%s has no locator, and is given the true boxes.", which)
    theirs = [by_key[row.key] for row in ours]
    pairs = zip(ours, pairs_of(ours), pairs_of(theirs), strict=True)
    differing = [(row.key, *own, other[1]) for row, own, other in pairs if own != other]
    write_csv(folder / report.DIFFERENCES_FILE, _DIFFERENCES_COLUMNS, differing, True, "utf-8-sig")
    return Difference.of(pairs_of(theirs), pairs_of(ours))


def _most_confident(row: Scored) -> float:
    return -row.reading.confidence


def _path_from(out: Path, records: Path) -> str:
    """Relative, so that the same project gives the same file wherever it lies."""
    path = relative(records.resolve(), out.resolve())
    return path.as_posix().encode(errors="replace").decode()


def sample_cell(row: Scored, pixels: Pixels) -> Cell:
    read = f"{shown(row.reading.text)}  {row.reading.confidence:.0%}"
    if row.outcome == "right":
        return Cell(pixels, [Caption(f"✓ {read}", RIGHT)])
    if row.outcome != "misread":
        read = f"{read}  {row.outcome}" if row.reading.text else row.outcome
    captions = [Caption(f"✗ {read}", WRONG), Caption(f"  {shown(row.text)}  label", WRONG)]
    return Cell(pixels, captions, frame=WRONG)


def _draw(folder: Path, evaluation: Evaluation, samples: list[tuple[Scored, Pixels]]) -> None:
    assert evaluation.calibration
    title = (
        f"The first {len(samples)} of {evaluation.score.count:,} test images, with reading and "
        f"confidence. Exact-match accuracy on all: {evaluation.score.accuracy:.1%}"
    )
    cells = [sample_cell(*sample) for sample in samples]
    sheet = draw_grid(cells, title, 4, 200) if evaluation.finding else draw_grid(cells, title)
    sheet.save(folder / report.SAMPLES_FILE)
    chart = coverage_chart(evaluation.calibration, (7, 4.2), "Accuracy against coverage")
    chart.savefig(folder / report.COVERAGE_FILE, metadata={"Software": None})


def _track(
    model: OnnxModel, records: Path, manifest: Manifest, evaluation: Evaluation, out: Path
) -> None:
    known, result = evaluation.best_known, evaluation.score
    estimate = f" It is {known} held-out labels." if known is evaluation.estimate else ""
    with run_of(model.info, evaluation.model_sha256, manifest.data_hash, manifest.name) as run:
        if run.id != model.info.run_id:
            run.log_dataset(records, manifest, "evaluation")
        run.log_metrics(evaluation.tracked_metrics())
        for name in sorted(set(Evaluation.load(out).files or ()) - {report.EXAMPLE_FILE}):
            run.log_file(out / name, "report")
        run.describe(
            "Test",
            f"[The report]({run.link_to_file(f'report/{report.PAGE_FILE}')}) gives an "
            f"accuracy of {result.accuracy:.1%} on {result.count:,} images (95% interval "
            f"{result.accuracy_low:.1%} to {result.accuracy_high:.1%}).{estimate}",
        )
