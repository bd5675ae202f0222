"""Scores against true labels, summed as rows stream past."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from fieldfit._assess.intervals import accuracy_interval
from fieldfit._models.model import Model, Readout, readout_of
from fieldfit._tables.labels import NO_CLASS

_LIKELIER_THAN_NOT = 0.5
_MOST_REORDERED, _LEAST_GAIN_BY_ORDER = 1000, 0.1
_ECE_BINS = 15
_FINE_BINS = _ECE_BINS * 1000
_COVERAGES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)


def mean_iou(confusion: np.ndarray, counted: np.ndarray) -> tuple[float, list[float | None]]:
    """The mean intersection over union of the `counted` classes, and that of each class."""
    both = confusion.diagonal()
    each = both / np.maximum(confusion.sum(0) + confusion.sum(1) - both, 1)
    by_class = zip(each.tolist(), counted, strict=True)
    return float(each[counted].mean()), [iou if wanted else None for iou, wanted in by_class]


class Scorecard:
    def __init__(self, classes: Sequence[str], with_iou: bool = False) -> None:
        self.classes, self._with_iou = classes, with_iou
        self.confusion = np.zeros((len(classes), len(classes)), np.int64)  # truth × prediction
        # By confidence: the rows, the right ones, and the sum of their confidences.
        self._bins = np.zeros((3, _FINE_BINS))
        self._nll = self._brier = 0.0
        self._images: list[tuple[Tensor, Tensor, Tensor]] = []  # confidence, prediction and truth
        self.places: list[int] = []  # of those images in their listing

    def add(self, log_probabilities: Tensor, predicted: Tensor, truth: Tensor) -> None:
        if not self._with_iou:
            self._images.append((log_probabilities.amax(1).double().exp(), predicted, truth))
            known = truth != NO_CLASS
            log_probabilities, predicted, truth = (
                x[known] for x in (log_probabilities, predicted, truth)
            )
        probabilities = log_probabilities.exp()
        log_true = log_probabilities.gather(1, truth[:, None]).double()
        self._nll -= float(log_true.sum())
        self._brier += float((probabilities.square().sum(1, True) - 2 * log_true.exp() + 1).sum())
        confidence = probabilities.amax(1).double().numpy()
        np.add.at(self.confusion, (truth.numpy(), predicted.numpy()), 1)
        for row, weights in enumerate((None, (predicted == truth).numpy(), confidence)):
            self._bins[row] += np.bincount(_bins_of(confidence), weights, _FINE_BINS)

    def summary(self) -> dict[str, Any]:
        """A class that is absent from the truth has no recall or IoU, and is in neither mean."""
        right, true, given = self.confusion.diagonal(), self.confusion.sum(1), self.confusion.sum(0)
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
        if self._with_iou:
            scores["miou"], each = mean_iou(self.confusion, present)
            scores["iou"] = dict(zip(self.classes, each, strict=True))
        columns = zip(self.classes, true.tolist(), recall, _ratios(right, given), strict=True)
        scores["by_class"] = {
            name: {"n": count, "recall": found, "precision": precision}
            for name, count, found, precision in columns
        }
        none = np.zeros(0)
        if self._images:
            scores["interval"] = accuracy_interval(int(right.sum()), n)
            confidence, predicted, truth = self.by_image()
            if len(none := confidence[truth == NO_CLASS]):
                scores |= open_set_scores(confidence, predicted, truth)
        return scores | {"coverage": self._coverage(none)}

    def by_image(self) -> list[np.ndarray]:
        """A classifier's confidences, its predictions and the truth, in the order of `places`."""
        return [torch.cat(column).numpy() for column in zip(*self._images, strict=True)]

    def likelier_order(self) -> tuple[float, list[tuple[str, str]]] | None:
        """The mean recall, and the pairs of true and predicted classes, if renaming mends most."""
        present = np.flatnonzero(self.confusion.any(1))
        if len(present) < 2 or len(self.classes) > _MOST_REORDERED:
            return None
        recalls = self.confusion[present] / self.confusion[present].sum(1, keepdims=True)
        rows, columns = linear_sum_assignment(recalls, maximize=True)
        best, own = recalls[rows, columns].mean(), recalls[rows, present].mean()
        if 1 - best >= (1 - own) / 2 or best - own < _LEAST_GAIN_BY_ORDER:
            return None
        pairs = zip(present.tolist(), columns.tolist(), strict=True)
        return float(best), [(self.classes[a], self.classes[b]) for a, b in pairs if a != b]

    def reliability(self) -> list[dict[str, float]]:
        """Mean confidence and accuracy in each of ECE's bins that holds a row."""
        return [
            {"n": int(count), "confidence": confidence / count, "accuracy": hits / count}
            for count, hits, confidence in self._bins.reshape(3, _ECE_BINS, -1).sum(2).T.tolist()
            if count
        ]

    def _coverage(self, none: np.ndarray) -> list[dict[str, float]]:
        """Accuracy on the most confident tenth, fifth and so on, with the confidence they reach.

        `none` holds the confidences of the images of no class, which are all errors.
        """
        rows = self._bins[0] + np.bincount(_bins_of(none), minlength=_FINE_BINS)
        kept, hits = rows[::-1].cumsum(), self._bins[1, ::-1].cumsum()
        cuts = sorted({int(np.searchsorted(kept, share * kept[-1] - 1e-6)) for share in _COVERAGES})
        return [
            {
                "coverage": float(kept[cut] / kept[-1]),
                "accuracy": float(hits[cut] / kept[cut]),
                "min_confidence": (_FINE_BINS - 1 - cut) / _FINE_BINS,
            }
            for cut in cuts
        ]


def _bins_of(confidence: np.ndarray) -> np.ndarray:
    return np.clip(np.ceil(confidence * _FINE_BINS).astype(int) - 1, 0, _FINE_BINS - 1)


def open_set_scores(
    confidence: np.ndarray, predicted: np.ndarray, truth: np.ndarray
) -> dict[str, Any]:
    """The H-score (Fu, Cao, Long and Wang, 2020) rejects images under a confidence of a half.

    It is the harmonic mean of the classes' mean recall and the share of `none` that is rejected.
    """
    from scipy.stats import hmean
    from sklearn.metrics import roc_auc_score

    known, accepted = truth != NO_CLASS, confidence >= _LIKELIER_THAN_NOT
    right = accepted & (predicted == truth)
    recall = np.mean([right[truth == label].mean() for label in np.unique(truth[known])])
    return {
        "none": int((~known).sum()),
        "auroc": float(roc_auc_score(known, confidence)),
        "h_score": float(hmean([recall, 1 - accepted[~known].mean()])),
    }


def _ratios(parts: np.ndarray, wholes: np.ndarray) -> list[float | None]:
    pairs = zip(parts.tolist(), wholes.tolist(), strict=True)
    return [part / whole if whole else None for part, whole in pairs]


def score_rows(
    rows: Iterable[tuple[Tensor, Tensor]], model: Model, readouts: Sequence[Readout], with_iou: bool
) -> list[Scorecard]:
    """`rows` gives logits with their true labels. Without `readouts`, the model's own is scored."""
    readouts = readouts or [readout_of(model)]
    cards = {readout: Scorecard(model.classes, with_iou) for readout in readouts}
    for logits, truth in rows:
        predicted = logits.argmax(1)
        for readout, card in cards.items():
            card.add(readout.log_probabilities(logits), predicted, truth)
    return [cards[readout] for readout in readouts]
