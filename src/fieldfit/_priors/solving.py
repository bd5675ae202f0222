"""One exact solve: prices for a head start, counts where there is an order, then a flow."""

from bisect import bisect_right
from dataclasses import dataclass

import numpy as np

from fieldfit._priors.counts import best_counts, cheapest_moves
from fieldfit._priors.ordering import Ordering
from fieldfit._priors.prices import estimate_prices
from fieldfit._priors.transport import on_grid, transport

FEW_MOVES = 50  # the flow makes this many sooner than prices can be estimated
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
    labels, prices = scores.argmax(axis=1), np.zeros(len(low))
    counts = np.bincount(labels, minlength=len(low))
    misplaced = abs(counts - counts.clip(low, high)).sum()
    in_order = ordering.holds(counts)
    if in_order and not misplaced:
        return Solution(labels, prices)
    if not in_order or misplaced > FEW_MOVES:
        prices = on_grid(estimate_prices(scores, low, high, ordering))
    if not ordering:
        return Solution(*transport(scores, low, high, prices))
    return _solve_ordered(scores, low, high, ordering, prices)


def _solve_ordered(
    scores: np.ndarray, low: np.ndarray, high: np.ndarray, ordering: Ordering, prices: np.ndarray
) -> Solution:
    """List more moves each round, until real labels reach the relaxation's bound."""
    classes = len(low)
    best = Solution((scores + prices).argmax(axis=1), prices)
    reached, ceiling = -np.inf, total(scores, scores.argmax(axis=1))
    for depth, per_class in ROUNDS:
        moves = cheapest_moves(scores + best.prices, best.labels, depth, per_class * classes)
        present = np.bincount(best.labels, minlength=classes)
        counts, least_loss = best_counts(moves, present, best.prices, (low, high), ordering)
        ceiling = min(ceiling, total(scores, best.labels) - least_loss)
        if counts is None:
            counts = _any_counts(len(scores), low, high, ordering)
        found = Solution(*transport(scores, counts, counts, best.prices))
        if total(scores, found.labels) > reached:
            best, reached = found, total(scores, found.labels)
        if ceiling - reached <= PROOF_TOLERANCE:
            return best
    return Solution(best.labels, best.prices, ceiling - reached)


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
