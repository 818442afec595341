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
    confusions,
    findings,
)
from glyphline.pipeline.evaluate.photographs import Picture
from glyphline.pipeline.evaluate.suspects import Suspect, by_glyph
from glyphline.reading.onnx_model import ExportedInfo
from glyphline.reading.reader import Reader
from glyphline.records.manifest import Manifest
from glyphline.records.shards import read_records
from glyphline.report import MIN_SUSPECT_SCORE
from glyphline.report.boxes import NOT_FOUND, MadeBoxes
from glyphline.report.evaluation import Evaluation
from glyphline.report.pages import data_url, jpeg_url, png_url, templates

MAX_CARDS = 24
_WIDE_ASPECT_RATIO = 7  # a wider image gets a row to itself

_CHART_INCHES = (5.2, 3.6)
_MAX_CONFUSIONS, _MAX_IN_MATRIX = 12, 12


def render_page(
    model: Path,
    info: ExportedInfo,
    manifest: Manifest,
    shards: Mapping[Split, Sequence[Path]],
    evaluation: Evaluation,
    suspects: Sequence[Suspect],
    missed: Sequence[Picture],
    made: MadeBoxes,
) -> str:
    """`missed` are whole photographs that were not read right."""
    assert evaluation.calibration
    pairs = [(sample.text, sample.reading) for sample in suspects if sample.split == "test"]
    # One bad glyph is in many captchas, and would pass for a fault of its whole class.
    once = by_glyph(sample for sample in suspects if sample.split == "test")
    confused = confusions((sample.text, sample.reading) for sample in once)
    own_records = info.data_hash == manifest.data_hash
    errors, flagged = _galleries(suspects, shards, model)
    pages = templates(__package__)
    pages.filters |= {"percent": _percent, "count": "{:,}".format}
    charts = {
        name: data_url(as_svg(draw(evaluation.calibration, _CHART_INCHES)), "svg+xml")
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
    pieces: list[Piece]
    confidence: float  # of the reading in `pieces`
    runner_up: bool  # the model reads the label itself, so `pieces` have its next best reading
    alike: int = 1  # captchas in which its glyph is misread


def _galleries(
    suspects: Sequence[Suspect], shards: Mapping[Split, Sequence[Path]], model: Path
) -> tuple[list[_Card], list[_Card]]:
    """The worst test errors, and the most suspect labels."""
    groups = [
        dict(islice(by_glyph(rows).items(), MAX_CARDS))
        for rows in (
            (row for row in suspects if row.split == "test" and row.reading != row.text),
            (row for row in suspects if row.score >= MIN_SUSPECT_SCORE),
        )
    ]
    wanted = {(row.split, row.key): row for group in groups for row in group}
    reader, cards = Reader(model, top=2), {}
    for split in {split for split, _ in wanted}:
        for record in read_records(shards[split]):
            if sample := wanted.get((split, record.key)):
                cards[sample] = _card(sample, record.pixels, reader)
    errors, flagged = ([cards[row]._replace(alike=group[row]) for row in group] for group in groups)
    return errors, flagged


def _card(sample: Suspect, pixels: Pixels, reader: Reader) -> _Card:
    confidences = dict(reader.read_crop(pixels).alternatives)
    other = sample.reading
    if agrees := other == sample.text:
        other = next((text for text in confidences if text != sample.text), other)
    return _Card(
        sample,
        png_url(to_image(pixels)),
        pixels.shape[1] > _WIDE_ASPECT_RATIO * pixels.shape[0],
        list(aligned(sample.text, other)),
        confidences.get(other, 0.0),
        runner_up=agrees,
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
