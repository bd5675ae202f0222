"""Scores against true labels, summed as rows stream past."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from fieldfit._assess.frames import frame_intervals, ious, miou
from fieldfit._assess.intervals import Design
from fieldfit._models.model import Model, Readout, readout_of
from fieldfit._tables.labels import NO_CLASS

_LIKELIER_THAN_NOT = 0.5
_MOST_REORDERED, _LEAST_GAIN_BY_ORDER = 1000, 0.1
_ECE_BINS = 15
_FINE_BINS = _ECE_BINS * 1000
_COVERAGES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)


def confusion(truth: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Rows are true classes."""
    cells = truth.astype(np.int64) * classes + predicted
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes)


class Scorecard:
    """It keeps each image's probabilities of the `watched` classes."""

    def __init__(
        self, classes: Sequence[str], with_iou: bool = False, watched: Sequence[int] = ()
    ) -> None:
        self.classes, self._with_iou, self._watched = classes, with_iou, list(watched)
        self.confusion = np.zeros((len(classes), len(classes)), np.int64)  # truth × prediction
        self._totals = np.zeros((3, len(classes)))  # by weight: right, true and predicted
        # By confidence: the rows, the right ones, and the sum of their confidences.
        self._bins = np.zeros((3, _FINE_BINS))
        self._nll = self._brier = 0.0
        self._images: list[tuple[Tensor, ...]] = []
        # Of those images: their places in their listing, and their scenes.
        self.places: list[int] = []
        self.scenes: np.ndarray | None = None
        self._after_frames = [self._totals.copy()]

    def end_frame(self) -> None:
        self._after_frames.append(self._totals.copy())

    @property
    def frames(self) -> np.ndarray:
        """For each frame and class: its right, true and predicted pixels."""
        return np.diff(self._after_frames, axis=0)

    def add(
        self,
        log_probabilities: Tensor,
        predicted: Tensor,
        truth: Tensor,
        weights: Tensor | None = None,
    ) -> None:
        """A row's weight says how many of the site's it stands for. They average to about 1."""
        weights = torch.ones(len(truth)).double() if weights is None else weights.double()
        if not self._with_iou:
            chances = log_probabilities.double().exp()
            self._images.append(
                (chances.amax(1), predicted, truth, weights, chances[:, self._watched])
            )
            known = truth != NO_CLASS
            log_probabilities, predicted, truth, weights = (
                x[known] for x in (log_probabilities, predicted, truth, weights)
            )
        probabilities = log_probabilities.exp()
        log_true = log_probabilities.gather(1, truth[:, None])[:, 0].double()
        self._nll -= float(weights @ log_true)
        self._brier += float(weights @ (probabilities.square().sum(1) - 2 * log_true.exp() + 1))
        confidence, right = probabilities.amax(1).double().numpy(), (predicted == truth).numpy()
        np.add.at(self.confusion, (truth.numpy(), predicted.numpy()), 1)
        each, bins = weights.numpy(), _bins_of(confidence)
        for row, values in enumerate((1, right, confidence)):
            self._bins[row] += np.bincount(bins, each * values, _FINE_BINS)
        for row, (labels, values) in enumerate(((truth, right), (truth, 1), (predicted, 1))):
            self._totals[row] += np.bincount(labels.numpy(), each * values, len(self.classes))

    def summary(self) -> dict[str, Any]:
        """A class that is absent from the truth has no recall or IoU, and is in neither mean."""
        (right, true, given), counts = self._totals, self.confusion.sum(1)
        total, present = float(true.sum()), true > 0
        _, hits, confidence = self._bins.reshape(3, _ECE_BINS, -1).sum(2)
        scores: dict[str, Any] = {
            "n": int(counts.sum()),
            "accuracy": float(right.sum() / total),
            "balanced_accuracy": float(np.mean(right[present] / true[present])),
            "ece": float(np.abs(hits - confidence).sum() / total),
            "nll": self._nll / total,
            "brier": self._brier / total,
        }
        if self._with_iou:
            each = zip(self.classes, ious(self._totals).tolist(), present, strict=True)
            scores["miou"] = float(miou(self._totals))
            scores["iou"] = {name: iou if counted else None for name, iou, counted in each}
            scores |= frame_intervals(self.frames)
        columns = self.classes, counts.tolist(), _ratios(right, true), _ratios(right, given)
        scores["by_class"] = {
            name: {"n": count, "recall": found, "precision": precision}
            for name, count, found, precision in zip(*columns, strict=True)
        }
        if not self._images:
            return scores | {"coverage": self._coverage(np.zeros(_FINE_BINS))}
        (confidence, predicted, truth), design = self.by_image(), self.design
        none, hit = truth == NO_CLASS, predicted == truth
        scores["interval"] = design[~none].interval(hit[~none])
        for k, own in enumerate(scores["by_class"].values()):
            for name, labels, count in (("recall", truth, true), ("precision", predicted, given)):
                rows = np.flatnonzero((labels == k) & ~none) if count[k] else np.zeros(0, int)
                own[f"{name}_interval"] = design[rows].interval(hit[rows])
        if none.any():
            scores |= open_set_scores(confidence, predicted, truth, design.weights)
        ood = np.bincount(_bins_of(confidence[none]), design.weights[none], _FINE_BINS)
        return scores | {"coverage": self._coverage(ood)}

    def _column(self, place: int) -> np.ndarray:
        return torch.cat([batch[place] for batch in self._images]).numpy()

    @property
    def design(self) -> Design:
        weights = self._column(3)
        return Design(weights, np.arange(len(weights)) if self.scenes is None else self.scenes)

    def probabilities_of(self, label: int) -> np.ndarray:
        return self._column(4)[:, self._watched.index(label)]

    def by_image(self) -> list[np.ndarray]:
        """A classifier's confidences, its predictions and the truth, in the order of `places`."""
        return list(map(self._column, range(3)))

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
            {"n": count, "confidence": confidence / count, "accuracy": hits / count}
            for count, hits, confidence in self._bins.reshape(3, _ECE_BINS, -1).sum(2).T.tolist()
            if count
        ]

    def _coverage(self, none: np.ndarray) -> list[dict[str, float]]:
        """Accuracy on the most confident tenth, fifth and so on, with the confidence they reach.

        `none` counts by confidence the images of no class, which are all errors.
        """
        rows = self._bins[0] + none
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
    confidence: np.ndarray,
    predicted: np.ndarray,
    truth: np.ndarray,
    weights: np.ndarray | None = None,
) -> dict[str, Any]:
    """The H-score (Fu, Cao, Long and Wang, 2020) rejects images under a confidence of a half.

    It is the harmonic mean of the classes' mean recall and the share of `none` that is rejected.
    """
    from scipy.stats import hmean
    from sklearn.metrics import roc_auc_score

    known, accepted = truth != NO_CLASS, confidence >= _LIKELIER_THAN_NOT
    right = accepted & (predicted == truth)
    design = Design(np.ones(len(truth)) if weights is None else weights, np.arange(len(truth)))
    recall = np.mean([design[truth == k].mean(right[truth == k]) for k in np.unique(truth[known])])
    return {
        "none": int((~known).sum()),
        "auroc": float(roc_auc_score(known, confidence, sample_weight=weights)),
        "h_score": float(hmean([recall, 1 - design[~known].mean(accepted[~known])])),
    }


def _ratios(parts: np.ndarray, wholes: np.ndarray) -> list[float | None]:
    pairs = zip(parts.tolist(), wholes.tolist(), strict=True)
    return [part / whole if whole else None for part, whole in pairs]


def score_rows(
    rows: Iterable[tuple[Tensor, Tensor]], model: Model, readouts: Sequence[Readout]
) -> list[Scorecard]:
    """`rows` gives logits with their true labels. Without `readouts`, the model's own is scored."""
    readouts = readouts or [readout_of(model)]
    cards = {readout: Scorecard(model.classes) for readout in readouts}
    for logits, truth in rows:
        predicted = logits.argmax(1)
        for readout, card in cards.items():
            card.add(readout.log_probabilities(logits), predicted, truth)
    return [cards[readout] for readout in readouts]
