"""The page of `evaluate`: what true labels allow."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fieldfit._report.confusion import confusion_table
from fieldfit._report.page import write_page
from fieldfit._report.plots import coverage_plot, reliability_plot

_MOST_SHOWN_WHOLE, _SHOWN_OF_MANY, _MOST_LISTED = 32, 15, 1000


class ClassScore(NamedTuple):
    name: str
    n: int
    recall: float | None
    precision: float | None
    iou: float | None


def write_score_page(
    file: Path,
    *,
    scores: Mapping[str, Any],
    classes: Sequence[str],
    confusion: np.ndarray,
    reliability: Sequence[Mapping[str, float]],
    model_name: str,
    images_name: str,
) -> None:
    unit = "pixel" if "miou" in scores else "image"
    rows = [
        ClassScore(name, row["n"], row["recall"], row["precision"], scores.get("iou", {}).get(name))
        for name, row in scores["by_class"].items()
    ]
    shown = len(rows)
    if shown > _MOST_SHOWN_WHOLE:
        rows.sort(key=lambda row: (row.recall is None, row.recall or 0, -row.n))
        shown = _SHOWN_OF_MANY
    write_page(
        file,
        "score.html",
        scores=scores,
        unit=unit,
        model_name=model_name,
        images_name=images_name,
        class_count=len(classes),
        mean_confidence=sum(part["n"] * part["confidence"] for part in reliability) / scores["n"],
        reliability=reliability_plot(reliability),
        coverage=coverage_plot(scores["coverage"], unit),
        confusion=confusion_table(confusion, classes),
        shown=rows[:shown],
        folded=rows[shown:_MOST_LISTED],
    )
