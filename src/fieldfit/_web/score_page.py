"""The page of `evaluate`: what true labels allow."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fieldfit._web.page import write_page
from fieldfit._web.pictures import embedded, shrunk
from fieldfit._web.plots import coverage_plot, reliability_plot

if TYPE_CHECKING:
    from fieldfit._assess.metrics import Scorecard

_MOST_SHOWN_WHOLE, _SHOWN_OF_MANY, _MOST_LISTED = 32, 15, 1000
_CONFUSED_OF_MANY, _MOST_MISTAKES = 16, 8
_SHOWN_OF_A_PAIR, _THUMBNAIL_SIDE = 12, 192


class MistakenImage(NamedTuple):
    name: str
    truth: int
    predicted: int
    confidence: float
    pixels: Callable[[], np.ndarray]


class Scored(NamedTuple):
    """`scores` is the result of `evaluate`. `against` names the other model, if there is one."""

    card: "Scorecard"
    scores: Mapping[str, Any]
    unit: str
    model: str
    images: str
    against: str = ""
    mistakes: Sequence[MistakenImage] = ()


def write_score_page(file: Path, scored: Scored) -> None:
    card, scores, reliability = scored.card, scored.scores, scored.card.reliability()
    rows = [
        {"name": name, "iou": scores.get("iou", {}).get(name), **row}
        for name, row in scores["by_class"].items()
    ]
    shown = len(rows)
    if shown > _MOST_SHOWN_WHOLE:
        rows.sort(key=lambda row: (row["recall"] is None, row["recall"] or 0, -row["n"]))
        shown = _SHOWN_OF_MANY
    weights = [part["n"] for part in reliability]
    write_page(
        file,
        "score.html",
        scores=scores,
        unit=scored.unit,
        model_name=scored.model,
        images_name=scored.images,
        against_name=scored.against,
        class_count=len(card.classes),
        mean_confidence=np.average([part["confidence"] for part in reliability], weights=weights),
        reliability=reliability_plot(reliability),
        coverage=coverage_plot(scores["coverage"], scored.unit),
        confusion=confusion_table(card.confusion, card.classes),
        pairs=_by_pair(scored.mistakes, card),
        shown=rows[:shown],
        folded=rows[shown:_MOST_LISTED],
    )


def _by_pair(mistakes: Sequence[MistakenImage], card: "Scorecard") -> list[dict[str, Any]]:
    """By the share of the true class that they take, so that a rare class is not crowded out."""
    pairs, sizes = defaultdict(list), card.confusion.sum(1)
    for each in mistakes:
        pairs[each.truth, each.predicted].append(each)
    worst = sorted(pairs, key=lambda pair: -len(pairs[pair]) / (sizes[pair[0]] + 1))[
        :_MOST_MISTAKES
    ]
    return [
        {
            "truth": card.classes[truth],
            "predicted": card.classes[predicted],
            "count": len(pairs[truth, predicted]),
            "images": [
                (embedded(shrunk(each.pixels(), _THUMBNAIL_SIDE)), each.name, each.confidence)
                for each in pairs[truth, predicted][:_SHOWN_OF_A_PAIR]
            ],
        }
        for truth, predicted in worst
    ]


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
