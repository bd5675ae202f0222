"""What a random sample of labelled images says about all of a site's images."""

from typing import Any

import numpy as np
from scipy.special import bdtr, betaincinv

_TAIL, _DEVIATIONS = 0.025, 1.96


def accuracy_interval(right: float, count: float) -> list[float]:
    """The exact 95% interval of Clopper and Pearson (1934)."""
    low = betaincinv(right, count - right + 1, _TAIL) if right else 0
    high = betaincinv(right + 1, count - right, 1 - _TAIL) if right < count else 1
    return [float(low), float(high)]


def paired_difference(right: np.ndarray, other: np.ndarray) -> dict[str, Any]:
    """Of two accuracies on the same images, with the 95% interval of Bonett and Price (2012)."""
    count = len(right)
    won, lost = (np.array([(right > other).sum(), (right < other).sum()]) + 1) / (count + 2)
    margin = _DEVIATIONS * np.sqrt((won + lost - (won - lost) ** 2) / (count + 2))
    low, high = np.clip([won - lost - margin, won - lost + margin], -1, 1).tolist()
    return {
        "verdict": "better" if low > 0 else "worse" if high < 0 else "unclear",
        "accuracy": float(other.mean()),
        "difference": float(right.mean() - other.mean()),
        "interval": [low, high],
    }


def precise_threshold(
    confidence: np.ndarray, right: np.ndarray, precision: float, certainty: float
) -> dict[str, Any]:
    """The lowest confidence from which the share of right labels is shown to reach `precision`.

    Thresholds are tested in a fixed order, from high to low, until one fails (Learn then Test:
    Angelopoulos et al., 2021). One early error would end that, so a second sequence starts from the
    surer half of the images, and each takes half of the risk.
    """
    risk, count = (1 - certainty) / 2, len(right)
    order = np.argsort(-confidence, kind="stable")
    falling, errors = confidence[order], np.cumsum(~right[order])
    sizes = _sizes_to_test(count, precision, risk)
    sizes = np.searchsorted(-falling, -falling[sizes - 1], side="right")  # ties go together
    passed = np.r_[bdtr(errors[sizes - 1], sizes, 1 - precision) <= risk, False]
    starts = [0, min(int(np.searchsorted(sizes, count / 2)), len(sizes))]
    ends = [start + int(passed[start:].argmin()) - 1 for start in starts if passed[start]]
    kept = int(sizes[max(ends)]) if ends else 0
    return {
        "precision": precision,
        "certainty": certainty,
        "min_confidence": float(falling[kept - 1]) if kept else None,
        "coverage": kept / count,
        "accuracy": 1 - float(errors[kept - 1]) / kept if kept else None,
        "fewest_images": int(np.ceil(np.log(risk) / np.log(precision))),
    }


def _sizes_to_test(count: int, precision: float, risk: float) -> np.ndarray:
    """The least number of images that allows no error, one error and so on, and then all."""
    sizes: list[int] = []
    for size in range(1, count + 1):
        if bdtr(len(sizes), size, 1 - precision) <= risk or size == count:
            sizes.append(size)
    return np.array(sizes)
