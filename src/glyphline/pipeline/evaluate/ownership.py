"""Which files of an earlier report are still as `evaluate` wrote them."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from glyphline import report
from glyphline.core.errors import GlyphlineError
from glyphline.core.images import png_size
from glyphline.core.scores import Score
from glyphline.core.spreadsheets import escape, read_csv
from glyphline.core.stored import has_sha256
from glyphline.records.dataset import Dataset
from glyphline.records.manifest import Manifest
from glyphline.report.evaluation import Evaluation

_PAGE = re.compile(r"\s*<!doctype html>.*: glyphline report</title>.*</html>\s*", re.DOTALL)
_SUSPECTS_SHA256 = re.compile(r'<meta name="suspects-sha256" content="(\w+)">')
_SCORES = set(Score.__annotations__)
_OPTIONAL = {"ece", "threshold", "threshold_coverage", "threshold_accuracy"}
_COVERAGE_SIZE, _UNLISTED_SAMPLES_WIDTH, _MOST_HEIGHT = (770, 462), 1100, 256


def own_files(records: Path, folder: Path) -> set[str]:
    def unlisted(_: Path, evaluation: Evaluation) -> Iterator[str]:

        rows = _readings(folder)
        if len(rows) == evaluation.score.count:
            yield report.READINGS_FILE
        if png_size(folder / report.SAMPLES_FILE)[0] == _UNLISTED_SAMPLES_WIDTH:
            yield report.SAMPLES_FILE
        if 0 < png_size(folder / report.EXAMPLE_FILE)[1] <= _MOST_HEIGHT:
            yield report.EXAMPLE_FILE
        yield from _around_the_page(folder, records, {row["key"]: row["text"] for row in rows})

    # A `dvc.yaml` from before the page has DVC delete all but the page and its two companions.
    names = Evaluation.own_files(folder, unlisted) or set(_around_the_page(folder, records, {}))
    # Git keeps the metrics, so they may be another commit's, or stand alone in a clone.
    with suppress(OSError, ValueError, TypeError):
        if set(json.loads((folder / report.METRICS_FILE).read_bytes())) - _OPTIONAL == _SCORES:
            names.add(report.METRICS_FILE)
    return names


def _around_the_page(folder: Path, records: Path, labels: dict[str, str]) -> Iterator[str]:
    """`labels` are those that `suspects.csv` is known to have had."""
    if png_size(folder / report.COVERAGE_FILE) == _COVERAGE_SIZE:
        yield report.COVERAGE_FILE
    path = folder / report.PAGE_FILE
    if not (path.is_file() and _PAGE.fullmatch(page := path.read_text("utf-8", "replace"))):
        return
    yield report.PAGE_FILE
    if stated := _SUSPECTS_SHA256.search(page):
        unedited = has_sha256(folder / report.SUSPECTS_FILE, stated[1])
    else:
        with suppress(GlyphlineError):
            if Manifest.load(records).data_hash in page:
                labels = {record.key: record.text for record in Dataset(records)}
        rows = read_csv(folder / report.SUSPECTS_FILE, report.FIRST_SUSPECT_COLUMNS) or []
        written = {(escape(key, True), escape(text, True)) for key, text in labels.items()}
        unedited = bool(rows) and written <= {(key, text) for key, text, *_ in rows}
    if unedited:
        yield report.SUSPECTS_FILE


def _readings(folder: Path) -> list[dict[str, str]]:
    with suppress(OSError, ValueError, TypeError):
        rows = list(map(json.loads, (folder / report.READINGS_FILE).read_bytes().splitlines()))
        if all(list(row) == ["key", "text", "reading", "confidence"] for row in rows):
            return rows
    return []
