"""`report.html`: one page with no script, and nothing to fetch."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from glyphline.core.pages import data_url, templates
from glyphline.core.samples import Split
from glyphline.pipeline.evaluate.charts import as_svg, calibration_chart, coverage_chart
from glyphline.pipeline.evaluate.confusions import Confusion, by_length, confusions
from glyphline.pipeline.evaluate.findings import findings
from glyphline.pipeline.evaluate.gallery import galleries
from glyphline.pipeline.evaluate.suspects import Suspect, by_glyph
from glyphline.reading.onnx_model import ExportedInfo
from glyphline.records.manifest import Manifest
from glyphline.report.evaluation import Evaluation

_CHART_INCHES = (5.2, 3.6)
_MOST_CONFUSIONS, _MOST_IN_MATRIX = 12, 12


def render_page(
    model: Path,
    info: ExportedInfo,
    manifest: Manifest,
    shards: Mapping[Split, Sequence[Path]],
    evaluation: Evaluation,
    suspects: Sequence[Suspect],
    suspects_sha256: str,
) -> str:
    assert evaluation.calibration
    pairs = [(sample.text, sample.reading) for sample in suspects if sample.split == "test"]
    # One bad glyph is in many captchas, and would pass for a fault of its whole class.
    once = by_glyph(sample for sample in suspects if sample.split == "test")
    confused = confusions((sample.text, sample.reading) for sample in once)
    own_records = info.data_hash == manifest.data_hash
    errors, doubted = galleries(suspects, shards, model)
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
        lengths=by_length(pairs),
        confusions=confused[:_MOST_CONFUSIONS],
        other_confusions=sum(edit.times for edit in confused[_MOST_CONFUSIONS:]),
        matrix_symbols=_most_confused(confused),
        matrix={(edit.label, edit.reading): edit.times for edit in confused},
        charts=charts,
        error_count=sum(label != reading for label, reading in pairs),
        errors=errors,
        doubted=doubted,
        ranked_count=len(suspects),
        suspects_sha256=suspects_sha256,
    )


def _most_confused(confused: Sequence[Confusion]) -> list[str]:
    """In pairs, so that each symbol of a large alphabet comes with the one it is taken for."""
    symbols: set[str] = set()
    for label, reading, *_ in confused:
        if label and reading and len({*symbols, label, reading}) <= _MOST_IN_MATRIX:
            symbols |= {label, reading}
    return sorted(symbols)


def _percent(share: float, decimals: int = 1) -> str:
    """Never rounded to all or nothing."""
    least = 10 ** -(decimals + 2)
    return f"{min(max(share, least), 1 - least) if 0 < share < 1 else share:.{decimals}%}"
