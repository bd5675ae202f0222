"""The plots of both pages."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import MaxNLocator, PercentFormatter

from fieldfit._report.canvas import AFTER, BEFORE, plot

_EDGES = np.linspace(0, 1, 21)
_MOST_MARKED_EPOCHS = 30


def confidence_shares(confidence: np.ndarray) -> np.ndarray:
    return np.histogram(confidence.clip(0, 1), _EDGES)[0] / len(confidence)


@plot(4.2, 2.5)
def confidence_plot(axes: Axes, shares: np.ndarray, top: float, colour: str, unit: str) -> None:
    axes.bar(_EDGES[:-1] + 0.025, shares, 0.044, color=colour)
    axes.set(xlim=(0, 1), ylim=(0, 1.05 * top), xlabel="Confidence", ylabel=f"Share of {unit}s")
    _in_percent(axes.xaxis, axes.yaxis)


@plot(4.2, 3.6)
def feature_plot(axes: Axes, points: np.ndarray, colours: Sequence[str]) -> None:
    size = float(np.clip(6000 / len(points), 16, 60))
    axes.scatter(points[:, 0], points[:, 1], size, colours, linewidths=0.3, edgecolors="white")
    axes.set_position((0.01, 0.01, 0.98, 0.98))
    axes.set_axis_off()  # t-SNE's coordinates mean nothing


@plot(3.4, 2.0)
def epoch_plot(axes: Axes, values: Mapping[int, float]) -> None:
    marker = "o" if len(values) <= _MOST_MARKED_EPOCHS else ""
    axes.plot(list(values), list(values.values()), color=AFTER, marker=marker, markersize=3.5)
    axes.set(xlabel="Epoch", xlim=(min(values) - 0.5, max(values) + 0.5))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_locator(MaxNLocator(4))


@plot(4.2, 3.3)
def reliability_plot(axes: Axes, bins: Sequence[Mapping[str, float]]) -> None:
    confidence, accuracy, counts = _columns(bins, "confidence", "accuracy", "n")
    axes.plot([0, 1], [0, 1], color=BEFORE, linestyle="--", linewidth=1)
    axes.plot(confidence, accuracy, color=AFTER, linewidth=1, alpha=0.45)  # sparse bins zigzag
    sizes = 22 + 140 * counts / counts.max()
    axes.scatter(confidence, accuracy, sizes, AFTER, edgecolors="white", zorder=3, clip_on=False)
    axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="Confidence", ylabel="Accuracy")
    _in_percent(axes.xaxis, axes.yaxis)


@plot(4.2, 3.3)
def coverage_plot(axes: Axes, cuts: Sequence[Mapping[str, float]], unit: str) -> None:
    coverage, accuracy = _columns(cuts, "coverage", "accuracy")
    axes.plot(coverage, accuracy, color=AFTER, marker="o", markersize=4, clip_on=False)
    lowest = max(0.0, np.floor(10 * accuracy.min() - 0.2) / 10)
    axes.set(xlim=(0, 1), ylim=(lowest, 1), ylabel="Accuracy")
    axes.set_xlabel(f"Share of {unit}s kept, most confident first")
    _in_percent(axes.xaxis, axes.yaxis)


def _columns(rows: Sequence[Mapping[str, float]], *names: str) -> list[np.ndarray]:
    return [np.array([row[name] for row in rows]) for name in names]


def _in_percent(*scales: Axis) -> None:
    for scale in scales:
        scale.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        scale.set_major_formatter(PercentFormatter(1, decimals=0))
