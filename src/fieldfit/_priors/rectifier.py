"""The labels with the highest total score among those that meet a prior."""

from dataclasses import dataclass

import numpy as np

from fieldfit._core.errors import InputError
from fieldfit._priors.neighbours import nearest_unchanged, solve_tied
from fieldfit._priors.prior import Prior
from fieldfit._priors.solving import solve
from fieldfit._priors.transport import RESOLUTION, on_grid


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
