"""A chart of what is gained by setting doubtful readings aside."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from glyphline.review.trust import Trust

_LINE, _MARK, _QUIET = "#1f5fa8", "#15603a", "#555555"


def draw_coverage(path: Path, trust: Trust) -> None:
    figure = Figure((7, 4.2), dpi=110, layout="constrained")
    axes = figure.subplots()
    points = [(one.coverage, one.accuracy) for one in trust.curve]
    axes.plot(*zip(*points, strict=True), ".-", color=_LINE, markersize=3, clip_on=False)
    wanted = f"wanted: {100 * trust.wanted_accuracy:g}%"
    axes.axhline(trust.wanted_accuracy, color=_QUIET, linestyle="--", linewidth=1, label=wanted)
    if (chosen := trust.chosen) and chosen.accuracy is not None:
        label = f"--min-confidence {chosen.threshold}, chosen on validation data"
        axes.plot(chosen.coverage, chosen.accuracy, "o", color=_MARK, label=label, clip_on=False)
    axes.set(xlim=(0, 1), xlabel="Test images kept, the most confident first")
    axes.set(ylabel="Read wholly right", title="Accuracy against coverage")
    low, high = axes.get_ylim()
    axes.set_ylim(max(0, min(low, trust.wanted_accuracy - 0.01)), min(high, 1.001))
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e6e6e6")
    axes.legend(loc="lower left", frameon=False)
    figure.savefig(path, metadata={"Software": None})
