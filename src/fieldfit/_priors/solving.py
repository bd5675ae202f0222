"""One exact solve: prices for a head start, counts where there is an order, then a flow."""

from bisect import bisect_right
from dataclasses import dataclass

import numpy as np

from fieldfit._priors.counts import best_counts, cheapest_moves
from fieldfit._priors.ordering import Ordering
from fieldfit._priors.prices import estimate_prices, rough_prices
from fieldfit._priors.transport import transport

FEW_SAMPLES = 5000  # the flow mends rough prices for this many sooner than SciPy loads
PROOF_TOLERANCE = 1e-8
ROUNDS = ((4, 12), (16, 40), (64, 120))  # moves listed for a pair of classes, and for a class


@dataclass(frozen=True)
class Solution:
    labels: np.ndarray
    prices: np.ndarray  # at which every sample prefers its label
    gap: float = 0.0


def total(scores: np.ndarray, labels: np.ndarray) -> float:
    return float(scores[np.arange(len(labels)), labels].sum())


def solve(scores: np.ndarray, low: np.ndarray, high: np.ndarray, ordering: Ordering) -> Solution:
    """Maximise the chosen `scores`, which lie on the grid and span at most 1 in a row."""
    if ordering:
        return _solve_ordered(scores, low, high, ordering)
    if len(scores) <= FEW_SAMPLES:
        prices = rough_prices(scores, low, high)
    else:
        prices, _ = estimate_prices(scores, low, high, ordering)
    return Solution(*transport(scores, low, high, prices))


def _solve_ordered(
    scores: np.ndarray, low: np.ndarray, high: np.ndarray, ordering: Ordering
) -> Solution:
    """List more moves each round, until real labels reach the relaxation's bound."""
    prices, fractions = estimate_prices(scores, low, high, ordering)
    nearby = np.diff(np.cumsum(fractions).round(), prepend=0).astype(np.int64)
    start = Solution(*transport(scores, nearby, nearby, prices))
    best, reached, ceiling = None, -np.inf, total(scores, scores.argmax(axis=1))
    for depth, per_class in ROUNDS:
        moves = cheapest_moves(scores + start.prices, start.labels, depth, per_class * len(low))
        present = np.bincount(start.labels, minlength=len(low))
        # Where scores tie, the relaxation can stray to counts that real moves cannot afford.
        for offered in (moves, moves.real()):
            counts, loss = best_counts(offered, present, start.prices, (low, high), ordering)
            if offered is moves:
                ceiling = min(ceiling, total(scores, start.labels) - loss)
            if counts is not None:
                found = Solution(*transport(scores, counts, counts, start.prices))
                if total(scores, found.labels) > reached:
                    best, reached = found, total(scores, found.labels)
            if best and ceiling - reached <= PROOF_TOLERANCE:
                return best
    if best is None:
        counts = _any_counts(len(scores), low, high, ordering)
        best = Solution(*transport(scores, counts, counts, prices))
    return Solution(best.labels, best.prices, ceiling - total(scores, best.labels))


def _any_counts(n: int, low: np.ndarray, high: np.ndarray, ordering: Ordering) -> np.ndarray:
    """Counts that meet tightened bounds and the order: fill evenly, the commoner classes first."""
    level = bisect_right(range(n + 1), n, key=lambda level: np.clip(level, low, high).sum()) - 1
    counts = np.clip(level, low, high)
    height = np.zeros(ordering.node_count, dtype=np.int64)
    for above, below in ordering.edges:
        height[above] = max(height[above], height[below] + 1)
    can_rise = np.flatnonzero(np.clip(level + 1, low, high) > counts)
    counts[can_rise[np.argsort(-height[can_rise], kind="stable")[: n - counts.sum()]]] += 1
    return counts
