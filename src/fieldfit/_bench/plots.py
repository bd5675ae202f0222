"""Reliability curves and t-SNE of one task, and accuracy over γ, σ and the budget of labels."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from pandas import DataFrame

from fieldfit._bench.suites import MEAN
from fieldfit._bench.tables import split_budgets
from fieldfit._core.files import atomic_file

_Cell = Mapping[str, Any]
_MOST_PANELS, _COLUMNS = 12, 4
_STYLE = {"text.parse_math": False, "font.size": 9, "axes.titlesize": 9}


@style.context(["default", _STYLE])
def draw_plots(out: Path, cells: Sequence[_Cell], table: DataFrame, gamma: float) -> None:
    """`gamma` is that of the plain `es` row."""
    task = table["task"].iloc[0]
    seed = min(cell["seed"] for cell in cells if cell["task"] == task)
    first = {(c["method"], c["prior"]): c for c in cells if (c["task"], c["seed"]) == (task, seed)}
    rows = [
        row
        for row in dict.fromkeys(zip(table["method"], table["prior"], strict=True))
        if "reliability" in first.get(row, {})
    ]
    rows.sort(key=lambda row: not is_main_row(*row))
    shown = [first[row] for row in rows[:_MOST_PANELS]]
    _panels(out / "reliability.png", f"Reliability on {task}, seed {seed}", shown, _reliability)
    if mapped := [cell for cell in shown if "tsne" in cell]:
        title = f"t-SNE on {task}, seed {seed}, coloured by true class"
        _panels(out / "tsne.png", title, mapped, _features)
    _sweeps(out / "sweeps.png", table, gamma)
    _budgets(out / "labels.png", table)


def is_main_row(method: str, prior: str) -> bool:
    """As against the rows of ablations and sweeps."""
    return (
        prior in ("none", "UB(0)")
        and " with" not in method
        and not re.search("gamma=|labels$", method)
    )


def _save(figure: Figure, file: Path) -> None:
    with atomic_file(file) as scratch:
        figure.savefig(scratch, dpi=110)


def _panels(
    file: Path, title: str, cells: Sequence[_Cell], draw: Callable[[Axes, _Cell], None]
) -> None:
    columns, rows = min(len(cells), _COLUMNS), -(-len(cells) // _COLUMNS)
    figure = Figure((max(2.8 * columns, 4.5), 2.7 * rows + 0.3), layout="constrained")
    figure.suptitle(title)
    for place, cell in enumerate(cells, start=1):
        axes = figure.add_subplot(rows, columns, place)
        prior = "" if cell["prior"] == "none" else f", oracle {cell['prior']}"
        axes.set_title(cell["method"][-32:] + prior)
        draw(axes, cell)
    _save(figure, file)


def _reliability(axes: Axes, cell: _Cell) -> None:
    axes.plot([0, 1], [0, 1], color="0.8")
    for readout, bins in cell["reliability"].items():
        if readout != "own" or cell["ece_own"] not in (cell["ece_p"], cell["ece_q"]):
            counts, x, y = ([each[key] for each in bins] for key in ("n", "confidence", "accuracy"))
            axes.plot(x, y, linewidth=0.6, label=f"{readout}: ECE {cell[f'ece_{readout}']:.3f}")
            axes.scatter(x, y, s=2 + 150 * np.array(counts) / sum(counts))
    axes.set(xlabel="Confidence", ylabel="Accuracy")
    axes.legend(frameon=False, fontsize=8, loc="upper left")


def _features(axes: Axes, cell: _Cell) -> None:
    x, y, classes = np.array(cell["tsne"]).T
    axes.scatter(x, y, c=classes, s=5, cmap="turbo")
    axes.set(xticks=[], yticks=[])


def _sweeps(file: Path, table: DataFrame, gamma: float) -> None:
    means = table[(table["task"] == MEAN) & (table["metric"] == "accuracy")]
    gammas = (
        means["method"].replace("es", f"es,gamma={gamma}").str.extract(r"^es,gamma=([\d.]+)$")[0]
    )
    by_gamma = means.assign(x=gammas, method="es")
    by_sigma = means.assign(x=means["prior"].str.extract(r"UB\((.*)\)")[0])
    panels = {}
    for label, rows in (("γ", by_gamma), ("σ of the oracle prior", by_sigma)):
        rows = rows.dropna(subset="x").astype({"x": float}).sort_values("x")
        if curves := [(name, each) for name, each in rows.groupby("method") if len(each) > 1]:
            panels[label] = curves
    if not panels:
        return
    figure = Figure((4.2 * len(panels), 3.2), layout="constrained")
    for place, (label, curves) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(1, len(panels), place, xlabel=label, ylabel="Mean accuracy, %")
        for name, curve in curves:
            spread = curve["spread"].fillna(0)
            axes.errorbar(curve["x"], curve["mean"], spread, marker="o", capsize=2, label=name)
        axes.legend(frameon=False)
    _save(figure, file)


def _budgets(file: Path, table: DataFrame) -> None:
    rows = table.join(split_budgets(table["method"]))
    rows = rows[rows.groupby(["plain", "prior"])["budget"].transform("max") > 0]
    tasks = [task for task in rows["task"].unique() if task != MEAN][:_MOST_PANELS]
    if not tasks:
        return
    columns = min(len(tasks), 3)
    figure = Figure(
        (max(3.4 * columns, 4.5), 2.8 * -(-len(tasks) // columns) + 0.5), layout="constrained"
    )
    for place, task in enumerate(tasks, start=1):
        axes = figure.add_subplot(-(-len(tasks) // columns), columns, place, title=task)
        by_iou = rows["metric"][rows["task"] == task].eq("miou").any()
        score, title = ("miou", "mIoU, %") if by_iou else ("accuracy", "Accuracy, %")
        axes.set(xlabel="Labels", ylabel=title)
        for colour, ((name, prior), own) in enumerate(
            rows[rows["task"] == task].groupby(["plain", "prior"])
        ):
            name += "" if prior == "none" else f", oracle {prior}"
            for metric, line, images in (
                (score, "-o", "unlabelled"),
                (f"fresh_{score}", "--s", "fresh"),
            ):
                if len(curve := own[own["metric"] == metric]):
                    points = curve["budget"], curve["mean"], curve["spread"].fillna(0)
                    look: dict[str, Any] = {"color": f"C{colour}", "markersize": 4, "capsize": 2}
                    axes.errorbar(*points, fmt=line, label=f"{name}, {images} images", **look)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    _save(figure, file)
