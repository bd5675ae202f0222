"""Each class's share of the predictions before and after, against the prior."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from fieldfit._report.facts import RunFacts

_MOST_SHOWN_WHOLE, _SHOWN_OF_MANY, _MOST_LISTED = 32, 15, 1000
_MOST_MOVES = 6


class Share(NamedTuple):
    name: str
    before: float
    after: float
    bounds: tuple[float, float] | None
    outside: bool


class Shares(NamedTuple):
    shown: list[Share]
    folded: list[Share]
    scale: float  # the share that fills a bar
    bounded: bool
    outside: int
    keeps_order: bool | None


class Move(NamedTuple):
    before: str
    after: str
    share: float


def class_shares(facts: RunFacts) -> Shares:
    count, rows, prior = len(facts.classes), len(facts.after.labels), facts.prior
    before, after = (np.bincount(s.labels, minlength=count) for s in (facts.before, facts.after))
    lower, upper = (
        (np.zeros(count), np.ones(count)) if prior is None else (prior.lower, prior.upper)
    )
    bounded = (lower > 0) | (upper < 1)
    # Counts are whole, so a bound that falls between two of them admits both.
    least, most = np.floor(np.round(rows * lower, 6)), np.ceil(np.round(rows * upper, 6))
    outside = (after < least) | (after > most)

    order, shown = np.arange(count), count
    if count > _MOST_SHOWN_WHOLE:
        order = np.lexsort((-after, -np.abs(after - before), ~outside))[:_MOST_LISTED]
        shown = _SHOWN_OF_MANY
    shares = [
        Share(
            facts.classes[k],
            before[k] / rows,
            after[k] / rows,
            (lower[k], upper[k]) if bounded[k] else None,
            bool(outside[k]),
        )
        for k in order.tolist()
    ]
    widest = max(
        before.max() / rows, after.max() / rows, lower.max(), upper[upper < 1].max(initial=0)
    )
    keeps_order = prior.ordering.holds(after) if prior is not None and prior.ordering else None
    return Shares(
        shares[:shown],
        shares[shown:],
        min(1.0, 1.05 * widest),
        bool(bounded.any()),
        int(outside.sum()),
        keeps_order,
    )


def commonest_moves(facts: RunFacts) -> list[Move]:
    before, after, names = facts.before.labels, facts.after.labels, facts.classes
    moved = before != after
    pairs = Counter(zip(before[moved].tolist(), after[moved].tolist(), strict=True))
    return [
        Move(names[old], names[new], count / len(after))
        for (old, new), count in pairs.most_common(_MOST_MOVES)
    ]
