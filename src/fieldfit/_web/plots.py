"""The plots of both pages, in one style whatever the caller's Matplotlib settings are.

No name from the user enters a plot. Legends and titles are HTML, where a name wraps, finds a
font for its script, and is never read as mathematics.
"""

import io
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Concatenate, ParamSpec

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from fieldfit._web.pictures import Picture, data_uri

BEFORE, AFTER = "#98a2b0", "#1f66c1"  # as in page.css
_MUTED, _RULE = "#566170", "#e3e7ec"
_PIXELS_PER_INCH = 96
_MARGINS = (0.72, 0.48, 0.2, 0.12)  # inches: left, bottom, right, top
_STYLE = {
    "svg.hashsalt": "fieldfit",  # element ids are random without one
    "font.size": 9.5,
    "axes.axisbelow": True,
    "axes.edgecolor": BEFORE,
    "axes.formatter.limits": (-4, 5),
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.labelcolor": _MUTED,
    "axes.spines.left": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "grid.color": _RULE,
    "xtick.color": BEFORE,
    "xtick.labelcolor": _MUTED,
    "ytick.labelcolor": _MUTED,
    "ytick.left": False,
}

_Data = ParamSpec("_Data")
_EDGES = np.linspace(0, 1, 21)
_MOST_MARKED_EPOCHS = 30


def plot(
    width: float, height: float
) -> Callable[[Callable[Concatenate[Axes, _Data], None]], Callable[_Data, Picture]]:
    """Turn a function that draws on axes into one that gives a picture of this size in inches."""

    def decorate(draw: Callable[Concatenate[Axes, _Data], None]) -> Callable[_Data, Picture]:
        @wraps(draw)
        def drawn(*args: _Data.args, **kwargs: _Data.kwargs) -> Picture:
            svg = io.BytesIO()
            with style.context(["default", _STYLE]):
                figure = Figure((width, height))
                draw(figure.add_axes(_inside_margins(width, height)), *args, **kwargs)
                FigureCanvasSVG(figure).print_svg(svg, metadata={"Date": None, "Creator": None})
            size = round(width * _PIXELS_PER_INCH), round(height * _PIXELS_PER_INCH)
            return Picture(data_uri(svg.getvalue(), "svg+xml"), *size)

        return drawn

    return decorate


def _inside_margins(width: float, height: float) -> tuple[float, float, float, float]:
    """Fixed margins, since a layout engine would double the cost of each plot."""
    left, bottom, right, top = _MARGINS
    return left / width, bottom / height, 1 - (left + right) / width, 1 - (bottom + top) / height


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
