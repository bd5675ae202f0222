"""The confusion matrix, cut down to what a reader can take in."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_MOST_SHOWN_WHOLE, _SHOWN_OF_MANY, _MOST_MISTAKES = 32, 16, 8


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
    kept = list(dict.fromkeys(candidates.tolist()))[:_SHOWN_OF_MANY]
    inner = counts[np.ix_(kept, kept)]
    table = np.column_stack([inner, totals[kept] - inner.sum(1)])
    return Confusion([classes[k] for k in kept], table.tolist(), False, mistakes)
