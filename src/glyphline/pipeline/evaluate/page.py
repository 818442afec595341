"""`report.html`: one page with no script, and nothing to fetch."""

from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from glyphline.images.decoding import Pixels, to_image
from glyphline.images.samples import Split
from glyphline.pipeline.evaluate.charts import as_svg, calibration_chart, coverage_chart
from glyphline.pipeline.evaluate.findings import (
    Confusion,
    Piece,
    aligned,
    by_length,
    confusions_among,
    findings,
)
from glyphline.pipeline.evaluate.photographs import Picture
from glyphline.pipeline.evaluate.suspects import Suspect, by_glyph
from glyphline.reading.onnx_model import OnnxModel
from glyphline.reading.reader import Reader
from glyphline.reading.result import Reading
from glyphline.records.manifest import Manifest
from glyphline.records.shards import read_records
from glyphline.report import MIN_SUSPECT_SCORE
from glyphline.report.boxes import NOT_FOUND, MadeBoxes
from glyphline.report.calibration import CalibrationReport
from glyphline.report.evaluation import Evaluation
from glyphline.report.pages import data_url, jpeg_url, png_url, templates

MAX_CARDS = 24
_WIDE_ASPECT_RATIO = 7  # a wider image gets a row to itself

_CHART_INCHES = (5.2, 3.6)
_MAX_CONFUSIONS, _MAX_IN_MATRIX = 12, 12


class Shown(NamedTuple):
    """What the page holds besides the evaluation."""

    suspects: Sequence[Suspect]
    missed: Sequence[Picture]  # whole photographs that were not read right
    made: MadeBoxes
    charted: CalibrationReport  # of the test split, or of the held-out labels if those are more


def render_page(
    model: OnnxModel,
    manifest: Manifest,
    shards: Mapping[Split, Sequence[Path]],
    evaluation: Evaluation,
    shown: Shown,
) -> str:
    info, (suspects, missed, made, charted) = model.info, shown
    tests = [sample for sample in suspects if sample.split == "test"]
    pairs, confused = [(sample.text, sample.reading) for sample in tests], confusions_among(tests)
    own_records = info.data_hash == manifest.data_hash
    errors, held_out_errors, flagged = _galleries(suspects, shards, model)
    pages = templates(__package__)
    pages.filters |= {"percent": _percent, "count": "{:,}".format}
    charts = {
        name: data_url(as_svg(draw(charted, _CHART_INCHES)), "svg+xml")
        for name, draw in (("calibration", calibration_chart), ("coverage", coverage_chart))
    }
    return pages.get_template("report.html").render(
        info=info,
        manifest=manifest,
        evaluation=evaluation,
        findings=list(findings(evaluation, pairs, confused, suspects, own_records, info)),
        lengths=by_length(pairs) if pairs else {},
        confusions=confused[:_MAX_CONFUSIONS],
        other_confusions=sum(edit.times for edit in confused[_MAX_CONFUSIONS:]),
        matrix_symbols=_most_confused(confused),
        matrix={(edit.label, edit.reading): edit.times for edit in confused},
        charts=charts,
        error_count=sum(label != reading for label, reading in pairs),
        errors=errors,
        held_out_errors=held_out_errors,
        cross_validated=any(sample.held_out for sample in suspects),
        charted=charted,
        flagged=flagged,
        missed=[(each.row, jpeg_url(each.image)) for each in missed],
        boxes=made.rows
        and {
            "counts": made.counts(),
            "missing": made.of_origin(NOT_FOUND),
            "sheet": jpeg_url(made.contact_sheet()),
        },
        ranked_count=len(suspects),
    )


class _Card(NamedTuple):
    """A sample on the page, with its image and its differences marked."""

    sample: Suspect
    image: str  # a data URL
    wide: bool
    reading: Reading  # as `predict` gives it
    pieces: list[Piece]  # against that reading, or if that is the label itself, against `other`
    other: str | None  # a fold's reading, or else the next best
    alike: int = 1  # captchas in which its glyph is misread


def _galleries(
    suspects: Sequence[Suspect], shards: Mapping[Split, Sequence[Path]], model: OnnxModel
) -> list[list[_Card]]:
    """The worst test errors, the worst held-out ones, and the most suspect labels."""
    wrong = [row for row in suspects if row.reading != row.text]
    groups = [
        dict(islice(by_glyph(rows).items(), MAX_CARDS))
        for rows in (
            (row for row in wrong if row.split == "test"),
            (row for row in wrong if row.held_out and row.score < MIN_SUSPECT_SCORE),
            (row for row in suspects if row.score >= MIN_SUSPECT_SCORE),
        )
    ]
    wanted = {(row.split, row.key): row for group in groups for row in group}
    readers, cards = (Reader(model), Reader(model, top=2)), {}
    for split in {split for split, _ in wanted}:
        for record in read_records(shards[split]):
            if sample := wanted.get((split, record.key)):
                cards[sample] = _card(sample, record.pixels, *readers)
    return [[cards[row]._replace(alike=group[row]) for row in group] for group in groups]


def _card(sample: Suspect, pixels: Pixels, reader: Reader, ranking: Reader) -> _Card:
    reading, other = reader.read_crop(pixels), None
    if reading.text == sample.text:
        ranked = (
            [] if sample.held_out else [text for text, _ in ranking.read_crop(pixels).alternatives]
        )
        other = next((text for text in [sample.reading, *ranked] if text != sample.text), None)
    return _Card(
        sample,
        png_url(to_image(pixels)),
        pixels.shape[1] > _WIDE_ASPECT_RATIO * pixels.shape[0],
        reading,
        list(aligned(sample.text, reading.text if other is None else other)),
        other,
    )


def _most_confused(confused: Sequence[Confusion]) -> list[str]:
    """In pairs, so that each symbol of a large alphabet comes with the one it is taken for."""
    symbols: set[str] = set()
    for label, reading, *_ in confused:
        if label and reading and len({*symbols, label, reading}) <= _MAX_IN_MATRIX:
            symbols |= {label, reading}
    return sorted(symbols)


def _percent(share: float, decimals: int = 1) -> str:
    """Never rounded to all or nothing."""
    smallest = 10 ** -(decimals + 2)
    return f"{min(max(share, smallest), 1 - smallest) if 0 < share < 1 else share:.{decimals}%}"
