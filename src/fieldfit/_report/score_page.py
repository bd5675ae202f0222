"""The page of `evaluate`: what true labels allow."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fieldfit._report.page import write_page
from fieldfit._report.plots import coverage_plot, reliability_plot

if TYPE_CHECKING:
    from fieldfit._assess.metrics import Scorecard

_MOST_SHOWN_WHOLE, _SHOWN_OF_MANY, _MOST_LISTED = 32, 15, 1000
_CONFUSED_OF_MANY, _MOST_MISTAKES = 16, 8


class ClassScore(NamedTuple):
    name: str
    n: int
    recall: float | None
    precision: float | None
    iou: float | None


def write_score_page(file: Path, card: "Scorecard", unit: str, model: str, images: str) -> None:
    scores, reliability = card.summary(), card.reliability()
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
        model_name=model,
        images_name=images,
        class_count=len(card.classes),
        mean_confidence=sum(part["n"] * part["confidence"] for part in reliability) / scores["n"],
        reliability=reliability_plot(reliability),
        coverage=coverage_plot(scores["coverage"], unit),
        confusion=confusion_table(card.confusion, card.classes),
        shown=rows[:shown],
        folded=rows[shown:_MOST_LISTED],
    )


class Mistake(NamedTuple):
    truth: str
    predicted: str
    rows: int
    share: float  # of the true class


class Confusion(NamedTuple):
    """Where classes are left out, each row ends with one more count, which sums them."""

    names: list[str]
    counts: list[list[int]]
    whole: bool
    mistakes: list[Mistake]


def confusion_table(counts: np.ndarray, classes: Sequence[str]) -> Confusion:
    """`counts` is truth × prediction."""
    truth, predicted = np.nonzero(counts)
    truth, predicted = truth[truth != predicted], predicted[truth != predicted]
    worst = np.argsort(-counts[truth, predicted], kind="stable")
    pairs = np.stack([truth[worst], predicted[worst]], axis=1)
    totals = counts.sum(1)
    mistakes = [
        Mistake(classes[j], classes[k], int(counts[j, k]), counts[j, k] / totals[j])
        for j, k in pairs[:_MOST_MISTAKES].tolist()
    ]
    if len(classes) <= _MOST_SHOWN_WHOLE:
        return Confusion(list(classes), counts.tolist(), True, mistakes)
    # Classes enter in confused pairs, so that their mistakes fall inside the table.
    candidates = np.concatenate([pairs.ravel(), np.argsort(-totals, kind="stable")])
    kept = list(dict.fromkeys(candidates.tolist()))[:_CONFUSED_OF_MANY]
    inner = counts[np.ix_(kept, kept)]
    table = np.column_stack([inner, totals[kept] - inner.sum(1)])
    return Confusion([classes[k] for k in kept], table.tolist(), False, mistakes)
