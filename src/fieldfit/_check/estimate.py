"""The change in accuracy from a labelled sample: its estimate, its interval and the verdict.

An image's gain is its share that became right less its share that became wrong. Labelled images
count as they are. For the changed images that remain, each stratum's gain per changed share,
which lies from -1 to 1, is inferred from its labelled ones.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import betaincinv, ndtri

from fieldfit._assess.intervals import verdict_of
from fieldfit._check.sample import IMAGES, Design

LEVEL = 0.95
# Imagined labels at each of -1 and 1, which keep a unanimous sample from claiming certainty.
_DOUBT = 1
_FEWEST_IN_A_STRATUM = 4
_POWER = 0.8  # the chance that the further labels settle it, if the estimate is right
_ROUNDING = 1e-12
_CERTAIN = 100  # an exponent past which a chance is 1


class Change(NamedTuple):
    estimate: float
    low: float
    high: float

    @property
    def verdict(self) -> str:
        return verdict_of(self.low, self.high)


@dataclass(frozen=True)
class _Strata:
    """One value for each stratum."""

    labelled: np.ndarray  # Kish's effective number, where weights differ
    mean: np.ndarray  # of the gain per changed share
    mean_square: np.ndarray
    rest: np.ndarray  # the changed shares of its unlabelled images, summed
    rest_squares: np.ndarray

    def moments(self) -> tuple[float, float]:
        """The mean and variance of the unlabelled images' total gain."""
        doubt = 2 * _DOUBT / len(self.labelled)
        weight = self.labelled + doubt
        mean = self.labelled * self.mean / weight
        spread = (self.labelled * self.mean_square + doubt) / weight - mean**2
        variance = spread * (self.rest**2 + weight * self.rest_squares) / (weight - 1)
        # The full pull of the imagined labels would miss a truth near -1 or 1 too often.
        return float(self.rest @ (mean + self.mean) / 2), float(variance.sum())


def estimate_change(design: Design, rows: np.ndarray, gains: np.ndarray) -> Change:
    """`rows` are the labelled images of the random sample, and `gains` are theirs."""
    strata, known = _summarise(design, rows, gains), float(gains.sum())
    rest = float(strata.rest.sum())
    estimate = float(strata.rest @ strata.mean)
    low, high = -rest, rest
    if rest and strata.labelled.any():
        mean, variance = strata.moments()
        # A beta distribution keeps to what is possible, and leans away from the nearer limit.
        centre = (1 + mean / rest) / 2
        weight = centre * (1 - centre) * 4 * rest**2 / variance - 1
        if weight > _ROUNDING:
            tails = np.array([1 - LEVEL, 1 + LEVEL]) / 2
            ends = rest * (2 * betaincinv(centre * weight, (1 - centre) * weight, tails) - 1)
            # Gains come in steps of an image, which matters where few are left.
            half_step = strata.rest_squares.sum() / rest / 2
            low = max(min(ends[0] - half_step, estimate), -rest)
            high = min(max(ends[1] + half_step, estimate), rest)
    totals = (known + part for part in (estimate, low, high))
    return Change(*(float(t) / len(design.changed) if abs(t) > _ROUNDING else 0.0 for t in totals))


def labels_to_settle(design: Design, rows: np.ndarray, gains: np.ndarray) -> int | None:
    """About how many more changed images to label. None where all of them are labelled."""
    strata = _summarise(design, rows, gains)
    labelled = np.count_nonzero(design.changed[rows])
    left = int(np.count_nonzero(design.changed) - labelled)
    if not left or not labelled:
        return min(left, IMAGES) or None
    mean, variance = strata.moments()
    margin = abs(gains.sum() + mean) / (ndtri((1 + LEVEL) / 2) + ndtri(_POWER))
    # The variance falls as 1/n - 1/N does. This is the n at which it reaches the margin.
    everything = labelled + left
    needed = 1 / (margin**2 / variance * (1 / labelled - 1 / everything) + 1 / everything)
    return int(np.clip(np.ceil(needed - labelled), 1, left))


def _summarise(design: Design, rows: np.ndarray, gains: np.ndarray) -> _Strata:
    telling = design.changed[rows] > 0
    rows = rows[telling]
    rates = np.clip(gains[telling] / design.changed[rows], -1, 1)
    strata = design.strata.clip(0)
    count = strata.max() + 1
    if np.bincount(strata[rows], minlength=count).min() < _FEWEST_IN_A_STRATUM:
        strata, count = np.zeros_like(strata), 1  # sound, as all were sampled at one rate
    rest = design.changed.copy()
    rest[rows] = 0
    weights = _weights(design.changed, rows)
    weights /= np.bincount(strata[rows], weights, count)[strata[rows]]
    return _Strata(
        1 / np.bincount(strata[rows], weights**2, count) if len(rows) else np.zeros(1),
        np.bincount(strata[rows], weights * rates, count),
        np.bincount(strata[rows], weights * rates**2, count),
        np.bincount(strata, rest, count),
        np.bincount(strata, rest**2, count),
    )


def _weights(changed: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """How much of the unlabelled change each row stands for: its share times the odds against it.

    Frames that changed much are drawn early, so those that remain are more like the others.
    Rosén's approximation gives each frame's chance to be drawn, 1 - exp(-share × time).
    """
    shares = changed[changed > 0]
    if len(rows) in (0, len(shares)) or shares.min() == shares.max():
        return np.ones(len(rows))
    latest = np.log(2 * len(shares)) / shares.min()
    time = brentq(lambda time: -np.expm1(-shares * time).sum() - len(rows), 0, latest)
    return changed[rows] / np.expm1(np.minimum(changed[rows] * time, _CERTAIN))
