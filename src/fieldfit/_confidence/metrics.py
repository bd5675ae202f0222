"""Scores against true labels, summed as rows stream past."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

_ECE_BINS = 15
_FINE_BINS = _ECE_BINS * 1000
_COVERAGES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)


class Scorecard:
    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = classes
        self.confusion = np.zeros((len(classes), len(classes)), np.int64)  # truth × prediction
        # By confidence: the rows, the right ones, and the sum of their confidences.
        self._bins = np.zeros((3, _FINE_BINS))
        self._nll = self._brier = 0.0

    def add(self, log_probabilities: Tensor, predicted: Tensor, truth: Tensor) -> None:
        probabilities = log_probabilities.exp()
        log_true = log_probabilities.gather(1, truth[:, None]).double()
        self._nll -= float(log_true.sum())
        self._brier += float((probabilities.square().sum(1, True) - 2 * log_true.exp() + 1).sum())
        confidence = probabilities.amax(1).double().numpy()
        np.add.at(self.confusion, (truth.numpy(), predicted.numpy()), 1)
        bins = np.clip(np.ceil(confidence * _FINE_BINS).astype(int) - 1, 0, _FINE_BINS - 1)
        for row, weights in enumerate((None, (predicted == truth).numpy(), confidence)):
            self._bins[row] += np.bincount(bins, weights, _FINE_BINS)

    def summary(self, pixels: bool) -> dict[str, Any]:
        """A class that is absent from the truth has no recall or IoU, and is in neither mean."""
        right, true, said = self.confusion.diagonal(), self.confusion.sum(1), self.confusion.sum(0)
        n, present = int(true.sum()), true > 0
        recall = _ratios(right, true)
        _, hits, confidence = self._bins.reshape(3, _ECE_BINS, -1).sum(2)
        scores: dict[str, Any] = {
            "n": n,
            "accuracy": float(right.sum() / n),
            "balanced_accuracy": float(np.mean(right[present] / true[present])),
            "ece": float(np.abs(hits - confidence).sum() / n),
            "nll": self._nll / n,
            "brier": self._brier / n,
        }
        if pixels:
            union = (true + said - right) * present
            scores["miou"] = float(np.mean(right[present] / union[present]))
            scores["iou"] = dict(zip(self.classes, _ratios(right, union), strict=True))
        columns = zip(self.classes, true.tolist(), recall, _ratios(right, said), strict=True)
        scores["by_class"] = {
            name: {"n": count, "recall": found, "precision": precision}
            for name, count, found, precision in columns
        }
        return scores | {"coverage": self._coverage()}

    def reliability(self) -> list[dict[str, float]]:
        """Mean confidence and accuracy in each of ECE's bins that holds a row."""
        return [
            {"n": int(count), "confidence": confidence / count, "accuracy": hits / count}
            for count, hits, confidence in self._bins.reshape(3, _ECE_BINS, -1).sum(2).T.tolist()
            if count
        ]

    def _coverage(self) -> list[dict[str, float]]:
        """Accuracy on the most confident tenth, fifth and so on, with the confidence they reach."""
        kept, hits = self._bins[:2, ::-1].cumsum(1)
        cuts = sorted({int(np.searchsorted(kept, share * kept[-1] - 1e-6)) for share in _COVERAGES})
        return [
            {
                "coverage": float(kept[cut] / kept[-1]),
                "accuracy": float(hits[cut] / kept[cut]),
                "min_confidence": (_FINE_BINS - 1 - cut) / _FINE_BINS,
            }
            for cut in cuts
        ]


def _ratios(parts: np.ndarray, wholes: np.ndarray) -> list[float | None]:
    pairs = zip(parts.tolist(), wholes.tolist(), strict=True)
    return [part / whole if whole else None for part, whole in pairs]
