"""`report.html`: one page with no script, and nothing to fetch."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from glyphline.data.manifest import Manifest
from glyphline.data.sample import Split
from glyphline.reading.onnx_model import ExportedInfo
from glyphline.review.charts import as_svg, calibration_chart, coverage_chart
from glyphline.review.errors import Confusion, by_length, confusions
from glyphline.review.findings import findings
from glyphline.review.gallery import data_url, galleries
from glyphline.review.report import Evaluation
from glyphline.review.suspects import Suspect

_CHART_INCHES = (5.2, 3.6)
_MOST_CONFUSIONS, _MOST_IN_MATRIX = 12, 12


def render_page(
    model: Path,
    info: ExportedInfo,
    manifest: Manifest,
    shards: Mapping[Split, Sequence[Path]],
    evaluation: Evaluation,
    suspects: Sequence[Suspect],
) -> str:
    assert evaluation.trust
    pairs = [(one.text, one.reading) for one in suspects if one.split == "test"]
    confused, own_records = confusions(pairs), info.data_hash == manifest.data_hash
    errors, doubted = galleries(suspects, shards, model)
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"percent": _percent, "count": "{:,}".format}
    charts = {
        name: data_url(as_svg(draw(evaluation.trust, _CHART_INCHES)), "svg+xml")
        for name, draw in (("calibration", calibration_chart), ("coverage", coverage_chart))
    }
    return templates.get_template("report.html").render(
        info=info,
        manifest=manifest,
        evaluation=evaluation,
        findings=list(findings(evaluation, pairs, confused, suspects, own_records)),
        lengths=by_length(pairs),
        confusions=confused[:_MOST_CONFUSIONS],
        other_confusions=sum(one.times for one in confused[_MOST_CONFUSIONS:]),
        matrix_symbols=_most_confused(confused),
        matrix={(one.label, one.reading): one.times for one in confused},
        charts=charts,
        error_count=sum(label != reading for label, reading in pairs),
        errors=errors,
        doubted=doubted,
        ranked_count=len(suspects),
    )


def _most_confused(confused: Sequence[Confusion]) -> list[str]:
    """In pairs, so that each symbol of a large alphabet comes with the one it is taken for."""
    symbols: Counter[str] = Counter()
    for one in confused:
        if one.label and one.reading and len({*symbols, one.label, one.reading}) <= _MOST_IN_MATRIX:
            symbols.update((one.label, one.reading))
    return sorted(symbols)


def _percent(share: float, decimals: int = 1) -> str:
    """Never rounded to all or nothing."""
    least = 10 ** -(decimals + 2)
    return f"{min(max(share, least), 1 - least) if 0 < share < 1 else share:.{decimals}%}"
