"""The report's reliability diagram, and its chart of accuracy against coverage."""

import io

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from glyphline.report.calibration import CalibrationReport

_LINE, _MARK, _QUIET, _GRID = "#1f5fa8", "#15603a", "#555555", "#e6e6e6"

Size = tuple[float, float]  # in inches


def coverage_chart(report: CalibrationReport, size: Size, title: str = "") -> Figure:
    figure, axes = _chart(size, "Images kept, the most confident first", title)
    points = [(point.coverage, point.accuracy) for point in report.curve]
    axes.plot(*zip(*points, strict=True), ".-", color=_LINE, markersize=3, clip_on=False)
    wanted = f"wanted: {100 * report.wanted_accuracy:g}%"
    axes.axhline(report.wanted_accuracy, color=_QUIET, linestyle="--", linewidth=1, label=wanted)
    if (chosen := report.chosen) and chosen.accuracy is not None:
        label = f"--min-confidence {chosen.threshold}"
        axes.plot(chosen.coverage, chosen.accuracy, "o", color=_MARK, label=label, clip_on=False)
    low, high = axes.get_ylim()
    axes.set_ylim(max(0, min(low, report.wanted_accuracy - 0.01)), min(high, 1.001))
    return _with_legend(figure)


def calibration_chart(report: CalibrationReport, size: Size) -> Figure:
    figure, axes = _chart(size, "Confidence")
    axes.plot([0, 1], [0, 1], color=_QUIET, linestyle="--", linewidth=1, label="calibrated")
    for group in report.bins:
        axes.plot([group.confidence] * 2, [group.low, group.high], color=_LINE, alpha=0.3)
    points = [(group.confidence, group.accuracy) for group in report.bins]
    label = "measured, with 95% interval"
    axes.plot(*zip(*points, strict=True), "o", color=_LINE, ms=4, label=label, clip_on=False)
    axes.set_ylim(0, 1)
    return _with_legend(figure)


def as_svg(figure: Figure) -> bytes:
    with matplotlib.rc_context({"svg.hashsalt": "glyphline"}):  # or each file would differ
        figure.savefig(file := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    return file.getvalue()


def _with_legend(figure: Figure) -> Figure:
    figure.legend(loc="outside lower center", ncols=2, frameon=False, fontsize=9)
    return figure


def _chart(size: Size, along: str, title: str = "") -> tuple[Figure, Axes]:
    figure = Figure(size, dpi=110, layout="constrained")
    axes = figure.subplots()
    axes.set(xlim=(0, 1), xlabel=along, ylabel="Exact-match accuracy", title=title)
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color=_GRID)
    return figure, axes
