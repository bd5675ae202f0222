"""The labels with the highest total score among those that meet a prior.

One exact solve takes prices for a head start, counts where there is an order, and then a flow. In
KSHOT's second pass, a relabelled sample shares the label of its nearest unchanged neighbour (Sun,
Lu and Ling, Prior Knowledge Guided Unsupervised Domain Adaptation, ECCV 2022).
"""

from bisect import bisect_right
from dataclasses import dataclass

import numpy as np

from fieldfit._core.errors import InputError
from fieldfit._core.ordering import Ordering
from fieldfit._core.prior import Prior
from fieldfit._priors.counts import best_counts, cheapest_moves
from fieldfit._priors.prices import estimate_prices, rough_prices
from fieldfit._priors.transport import RESOLUTION, on_grid, transport

FEW_SAMPLES = 5000  # the flow mends rough prices for this many sooner than SciPy loads
PROOF_TOLERANCE = 1e-8
ROUNDS = ((4, 12), (16, 40), (64, 120))  # moves listed for a pair of classes, and for a class
BLOCK_ENTRIES = 2**23  # of the similarity matrix, held at a time
TIE_BONUS = 64.0  # outweighs the scores, which span 1


@dataclass(frozen=True)
class Rectified:
    labels: np.ndarray
    gap: float  # how much higher the best total score could be; 0.0 where these are proved best


def rectify_labels(
    scores: np.ndarray, prior: Prior, features: np.ndarray | None = None
) -> Rectified:
    """Label each row of `scores` (n × K). With `features` (n × D), add KSHOT's second pass."""
    scores = np.asarray(scores, dtype=np.float64)
    if scores.ndim != 2 or scores.shape[1] != len(prior.classes):
        raise InputError(
            f"The scores have the shape {scores.shape}. Give a row for each sample, with a "
            f"column for each of the prior's {len(prior.classes)} classes."
        )
    if not np.isfinite(scores).all():
        row = np.isfinite(scores).all(axis=1).argmin()
        raise InputError(f"The scores of sample {row} are not finite. Give finite scores.")
    if features is not None and len(features) != len(scores):
        raise InputError(f"{len(scores)} samples have {len(features)} features. Give one each.")
    low, high = prior.count_bounds(len(scores))
    original = scores.argmax(axis=1)
    counts = np.bincount(original, minlength=len(low))
    if (counts == counts.clip(low, high)).all() and prior.ordering.holds(counts):
        return Rectified(original.astype(np.int64), 0.0)

    scores, span = _standardise(scores, original)
    solution = solve(scores, low, high, prior.ordering)
    changed = solution.labels != original
    if features is not None and changed.any() and not changed.all():
        leaders = nearest_unchanged(features, changed)
        solution = solve_tied(scores, leaders, low, high, prior.ordering)
    return Rectified(solution.labels.astype(np.int64), float(solution.gap * span))


def _standardise(scores: np.ndarray, original: np.ndarray) -> tuple[np.ndarray, float]:
    """Scores from -1 to 0 on the solvers' grid, and the factor that they were divided by."""
    everyone = np.arange(len(scores))
    shortfalls = scores - scores[everyone, original, None]
    span = 2.0 ** np.ceil(np.log2(-shortfalls.min() or 1.0))
    # One step of the grid for keeping a label: among equally good answers, change the fewest.
    shortfalls = on_grid(shortfalls / span) - RESOLUTION
    shortfalls[everyone, original] = 0
    return shortfalls, span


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


def nearest_unchanged(features: np.ndarray, changed: np.ndarray) -> np.ndarray:
    """For each sample, itself if unchanged, or else the unchanged one nearest by cosine."""
    features = np.asarray(features, dtype=np.float32)
    kept, moved = np.flatnonzero(~changed), np.flatnonzero(changed)
    directions = features[kept]
    directions /= np.maximum(np.linalg.norm(directions, axis=1, keepdims=True), 1e-30)
    leaders = np.arange(len(features))
    block = max(1, BLOCK_ENTRIES // len(kept))
    for start in range(0, len(moved), block):
        rows = moved[start : start + block]
        leaders[rows] = kept[(features[rows] @ directions.T).argmax(axis=1)]
    return leaders


def solve_tied(
    scores: np.ndarray, leaders: np.ndarray, low: np.ndarray, high: np.ndarray, ordering: Ordering
) -> Solution:
    """Give samples with one leader one label, as far as the prior allows; the prior always holds.

    Whole groups make this a packing problem, which has no fast exact method. With its group's
    mean scores in place of its own, each sample can be solved for alone: that bounds the optimum,
    and splits only the few groups on a border. Those are then drawn to their majority.
    """
    sizes = np.bincount(leaders, minlength=len(scores))[leaders]
    sums = np.zeros_like(scores)
    np.add.at(sums, leaders, scores)
    means = on_grid(sums[leaders] / sizes[:, None])
    relaxed = solve(means, low, high, ordering)
    if (relaxed.labels == relaxed.labels[leaders]).all():
        return relaxed

    votes = np.zeros(scores.shape, dtype=np.int32)
    np.add.at(votes, (leaders, relaxed.labels), 1)
    tied = np.flatnonzero(sizes > 1)
    drawn = means.copy()
    drawn[tied, votes.argmax(axis=1)[leaders[tied]]] += TIE_BONUS
    if ordering:  # the flow knows only bounds, and these counts are in order
        low = high = np.bincount(relaxed.labels, minlength=len(low))
    labels, prices = transport(drawn, low, high, relaxed.prices)
    gap = total(means, relaxed.labels) + relaxed.gap - total(scores, labels)
    return Solution(labels, prices, gap if gap > PROOF_TOLERANCE else 0.0)
