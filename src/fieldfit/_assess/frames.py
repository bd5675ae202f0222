"""Intervals for a segmenter's scores. The pixels of a frame err together, so frames are the unit.

Each comes from leaving out one frame at a time (the jackknife of Quenouille and Tukey). `frames`
holds each frame's right, true and predicted pixels of each class.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.stats import t as student


def accuracy(totals: np.ndarray) -> np.ndarray:
    return totals[..., 0, :].sum(-1) / np.maximum(totals[..., 1, :].sum(-1), 1)


def miou(totals: np.ndarray) -> np.ndarray:
    """Over the classes that the truth has."""
    right, true, given = np.moveaxis(totals, -2, 0)
    ious = right / np.maximum(true + given - right, 1)
    return ious.sum(-1) / np.maximum((true > 0).sum(-1), 1)


def _interval(
    score: Callable[[np.ndarray], np.ndarray], frames: np.ndarray, least: float
) -> list[float] | None:
    if (count := len(frames)) < 2:
        return None
    whole, others = score(frames.sum(0)), score(frames.sum(0) - frames)
    margin = student.ppf(0.975, count - 1) * others.std() * (count - 1) ** 0.5
    return np.clip([whole - margin, whole + margin], least, 1).tolist()


def frame_intervals(frames: np.ndarray) -> dict[str, Any]:
    intervals = (_interval(score, frames, 0) for score in (accuracy, miou))
    return {
        "frames": len(frames),
        **dict(zip(("interval", "miou_interval"), intervals, strict=True)),
    }


def miou_difference(frames: np.ndarray, others: np.ndarray) -> dict[str, Any]:
    """Of two models on the same frames."""

    def lead(both: np.ndarray) -> np.ndarray:
        return miou(both[..., 0, :, :]) - miou(both[..., 1, :, :])

    both = np.stack([frames, others], axis=1)
    low, high = _interval(lead, both, -1) or [-1.0, 1.0]
    return {
        "verdict": "better" if low > 0 else "worse" if high < 0 else "unclear",
        "miou": float(miou(others.sum(0))),
        "difference": float(lead(both.sum(0))),
        "interval": [low, high],
    }
