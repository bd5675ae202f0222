"""What a random sample of labelled images says about all of a site's images."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from pandas import Series
from scipy.special import betaincinv

_TAIL, _DEVIATIONS = 0.025, 1.96
_DIGITS = 4  # of a threshold


@dataclass(frozen=True)
class Design:
    """How some images were drawn: how many of the site's each stands for, and each one's scene."""

    weights: np.ndarray
    scenes: np.ndarray

    @classmethod
    def simple(cls, count: int) -> "Design":
        return cls(np.ones(count), np.arange(count))

    def __getitem__(self, rows: np.ndarray) -> "Design":
        return Design(self.weights[rows], self.scenes[rows])

    def mean(self, values: np.ndarray) -> float:
        return float(self.weights @ values / self.weights.sum())

    def size(self, values: np.ndarray) -> float:
        """The number of independent images that would tell as much of the mean of `values`.

        It is Kish's, as if the frames of a scene were all right or wrong together, or less where
        the heavy images are the odd ones (Korn and Graubard, 1998).
        """
        shares, scenes = (
            self.weights / self.weights.sum(),
            np.unique(self.scenes, return_inverse=True)[1],
        )
        errors = values - self.mean(values)
        kish, variance = (np.square(np.bincount(scenes, shares * x)).sum() for x in (1, errors))
        return round(1 / max(kish, variance / (shares @ errors**2) if variance > 1e-20 else 0), 6)

    def growing_sizes(self) -> np.ndarray:
        """Kish's, of each start of the images."""
        before = Series(self.weights).groupby(self.scenes).cumsum().to_numpy() - self.weights
        return self.weights.cumsum() ** 2 / (self.weights * (2 * before + self.weights)).cumsum()

    def interval(self, right: np.ndarray) -> list[float] | None:
        if not len(right):
            return None
        size = self.size(right)
        return accuracy_interval(round(self.mean(right) * size, 6), size)


def accuracy_interval(right: float, count: float) -> list[float]:
    """The exact 95% interval of Clopper and Pearson (1934)."""
    low = betaincinv(right, count - right + 1, _TAIL) if right else 0
    high = betaincinv(right + 1, count - right, 1 - _TAIL) if right < count else 1
    return [float(low), float(high)]


def _lower_bounds(rates: np.ndarray, sizes: np.ndarray, risk: float) -> np.ndarray:
    right = (rates.clip(0, 1) * sizes).clip(1e-9)
    return betaincinv(right, sizes - right + 1, risk)


def fewest_images(rate: float, risk: float) -> int:
    """That can show a rate, if none of them fails."""
    return math.ceil(math.log(risk) / math.log(min(rate, 1 - 1e-9)))


def verdict_of(low: float, high: float) -> str:
    """From the interval of a difference."""
    return "better" if low > 0 else "worse" if high < 0 else "unclear"


def paired_difference(
    right: np.ndarray, other: np.ndarray, design: Design | None = None
) -> dict[str, Any]:
    """Of two accuracies on the same images, with the 95% interval of Bonett and Price (2012)."""
    design = design or Design.simple(len(right))
    count = design.size(right.astype(float) - other)
    won, lost = (np.array([design.mean(right > other), design.mean(right < other)]) * count + 1) / (
        count + 2
    )
    margin = _DEVIATIONS * np.sqrt((won + lost - (won - lost) ** 2) / (count + 2))
    low, high = np.clip([won - lost - margin, won - lost + margin], -1, 1).tolist()
    return {
        "verdict": verdict_of(low, high),
        "accuracy": design.mean(other),
        "difference": design.mean(right) - design.mean(other),
        "interval": [low, high],
    }


def precise_threshold(
    confidence: np.ndarray,
    right: np.ndarray,
    precision: float,
    certainty: float,
    design: Design | None = None,
) -> dict[str, Any]:
    """The lowest confidence from which the share of right labels is shown to reach `precision`.

    Thresholds are tested in a fixed order, from high to low, until one fails (Learn then Test:
    Angelopoulos et al., 2021). One early error would end that, so a second sequence starts from the
    surer half of the images, and each takes half of the risk.
    """
    risk, count, order = (1 - certainty) / 2, len(right), np.argsort(-confidence, kind="stable")
    design, falling = (design or Design.simple(count))[order], confidence[order]
    kept_weights, effective = design.weights.cumsum(), design.growing_sizes()
    rates = (design.weights * right[order]).cumsum() / kept_weights
    sizes = _sizes_to_test(effective, precision, risk)
    sizes = np.searchsorted(-falling, -falling[sizes - 1], side="right")  # ties go together
    passed = np.r_[_lower_bounds(rates[sizes - 1], effective[sizes - 1], risk) >= precision, False]
    starts = [0, min(int(np.searchsorted(sizes, count / 2)), len(sizes))]
    ends = [start + int(passed[start:].argmin()) - 1 for start in starts if passed[start]]
    kept = int(sizes[max(ends)]) if ends else 0
    return {
        "precision": precision,
        "certainty": certainty,
        "min_confidence": float(falling[kept - 1]) if kept else None,
        "coverage": float(kept_weights[kept - 1] / kept_weights[-1]) if kept else 0.0,
        "accuracy": float(rates[kept - 1]) if kept else None,
        "fewest_images": fewest_images(precision, risk),
    }


def _sizes_to_test(effective: np.ndarray, precision: float, risk: float) -> np.ndarray:
    """The least number of images that allows no error, one error and so on, and then all."""
    sizes: list[int] = []
    for size, own in enumerate(effective.tolist(), start=1):
        allows = (
            own > len(sizes) and betaincinv(own - len(sizes), len(sizes) + 1, risk) >= precision
        )
        if allows or size == len(effective):
            sizes.append(size)
    return np.array(sizes)


def recall_threshold(
    probability: np.ndarray, member: np.ndarray, recall: float, certainty: float, design: Design
) -> dict[str, Any]:
    """The highest probability of a class from which this share of its `member`s is shown to lie.

    Thresholds are tested from low to high, until one fails. The order needs no share of the risk.
    """
    own, scores, found = design[member], probability[member], None
    for candidate in np.unique(scores).tolist():
        caught = scores >= candidate
        size = np.array(own.size(caught))
        if _lower_bounds(np.array(own.mean(caught)), size, 1 - certainty) < recall or not candidate:
            break
        step = 10.0 ** (math.floor(math.log10(candidate)) + 1 - _DIGITS)
        found = float(f"{math.floor(candidate / step * (1 - 1e-5)) * step:.{_DIGITS}g}")
    result: dict[str, Any] = {"wanted": recall, "certainty": certainty, "threshold": found}
    if found is not None:
        raised = probability >= found
        result["recall"] = own.mean(raised[member])
        result["precision"] = design[raised].mean(member[raised])
        if (others := ~member).any():
            result["false_alarms"] = design[others].mean(raised[others])
            result["false_alarms_interval"] = design[others].interval(raised[others])
    return result | {"fewest_images": fewest_images(recall, 1 - certainty)}
