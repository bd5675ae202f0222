"""One look for all plots, whatever the caller's Matplotlib settings are.

No name from the user enters a plot. Legends and titles are HTML, where a name wraps, finds a
font for its script, and is never read as mathematics.
"""

import io
from collections.abc import Callable
from functools import wraps
from typing import Concatenate, ParamSpec

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure

from fieldfit._report.pictures import Picture, data_uri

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
