"""Intervals for a segmenter's scores. The pixels of a frame err together, so frames are the unit.

Each comes from leaving out one frame at a time (the jackknife of Quenouille and Tukey). `frames`
holds each frame's right, true and predicted pixels of each class.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.stats import t as student

from fieldfit._assess.intervals import verdict_of

_Score = Callable[[np.ndarray], np.ndarray]
_FEWEST_FRAMES = 3  # for an estimate


def totals_of(confusion: np.ndarray) -> np.ndarray:
    """One frame's entry of `frames`. The rows of `confusion` are the true classes."""
    return np.stack([confusion.diagonal(), confusion.sum(1), confusion.sum(0)])


def accuracy(totals: np.ndarray) -> np.ndarray:
    return totals[..., 0, :].sum(-1) / np.maximum(totals[..., 1, :].sum(-1), 1)


def ious(totals: np.ndarray) -> np.ndarray:
    right, true, given = np.moveaxis(totals, -2, 0)
    return right / np.maximum(true + given - right, 1)


def miou(totals: np.ndarray) -> np.ndarray:
    """Over the classes that the truth has."""
    return ious(totals).sum(-1) / np.maximum((totals[..., 1, :] > 0).sum(-1), 1)


def _margin(score: _Score, frames: np.ndarray) -> float:
    count, others = len(frames), score(frames.sum(0) - frames)
    return float(student.ppf(0.975, count - 1) * others.std() * (count - 1) ** 0.5)


def _around(centre: np.ndarray, margin: float, least: float) -> list[float]:
    return np.clip([centre - margin, centre + margin], least, 1).tolist()


def _interval(score: _Score, frames: np.ndarray, least: float) -> list[float] | None:
    return _around(score(frames.sum(0)), _margin(score, frames), least) if len(frames) > 1 else None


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
        "verdict": verdict_of(low, high),
        "miou": float(miou(others.sum(0))),
        "difference": float(lead(both.sum(0))),
        "interval": [low, high],
    }


def frames_estimate(
    adapted: np.ndarray, source: np.ndarray, whole: np.ndarray, classes: Sequence[str]
) -> dict[str, Any] | None:
    """The `estimate` of run.json, from the `whole` frames, of which no part taught.

    The others have only parts that did not. Those would flatter, but show how much frames differ.
    """
    pixels = source[:, 1].sum(1).clip(1)
    weights = (pixels.max(initial=1) / pixels)[:, None, None]  # a part stands for its whole frame

    def both(columns: slice, scores: Sequence[tuple[_Score, str, str]]) -> dict[str, Any] | None:
        """Each of the `scores` comes with its key, and that of its interval."""
        shown = source[:, 1, columns].any(1)
        if shown.sum() < _FEWEST_FRAMES or not (shown & whole).any():
            return None
        widening = (shown.sum() / (shown & whole).sum()) ** 0.5

        def figures(frames: np.ndarray) -> dict[str, Any]:
            found: dict[str, Any] = {}
            for score, name, interval in scores:
                centre = score(frames[whole, :, columns].sum(0))
                margin = _margin(score, frames[shown, :, columns] * weights[shown]) * widening
                found |= {name: float(centre), interval: _around(centre, margin, 0)}
            return found

        return figures(adapted) | {"source": figures(source)}

    right = (accuracy, "accuracy", "interval")
    overall = both(slice(None), [right, (miou, "miou", "miou_interval")])
    if overall is None:
        return None
    by_class = {name: both(slice(k, k + 1), [right]) for k, name in enumerate(classes)}
    return overall | {"frames": int(whole.sum()), "by_class": by_class}
