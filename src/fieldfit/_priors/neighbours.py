"""KSHOT's second pass: a relabelled sample shares the label of its nearest unchanged neighbour.

Sun, Lu and Ling, Prior Knowledge Guided Unsupervised Domain Adaptation, ECCV 2022.
"""

import numpy as np

from fieldfit._priors.ordering import Ordering
from fieldfit._priors.solving import PROOF_TOLERANCE, Solution, solve, total
from fieldfit._priors.transport import on_grid, transport

BLOCK_ENTRIES = 2**23  # of the similarity matrix, held at a time
TIE_BONUS = 64.0  # outweighs the scores, which span 1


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
