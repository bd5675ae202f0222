"""Confidence and uncertainty, and their calibration to an estimated accuracy."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import torch
from scipy.optimize import brentq
from torch import Tensor

from fieldfit._losses import digamma_of_log, entropy, log_alpha
from fieldfit._models.model import Readout

PARTS = ("vacuity", "aleatoric", "epistemic")
_MOST_ROWS = 20_000
_WIDEST_FACTOR = math.log(100)


class TopClass(NamedTuple):
    labels: Tensor
    confidence: Tensor
    uncertainty: Tensor


def top_class(logits: Tensor, readout: Readout) -> TopClass:
    """Uncertainty is 1 less the lead of the top class over the next."""
    top = readout.log_probabilities(logits).topk(2, dim=1).values.exp()
    return TopClass(logits.argmax(1), top[:, 0], 1 - (top[:, 0] - top[:, 1]))


def by_thresholds(logits: Tensor, readout: Readout, thresholds: Mapping[int, float]) -> TopClass:
    """A class with a threshold is chosen just where it reaches that, and the furthest one first."""
    top = top_class(logits, readout)
    if not thresholds:
        return top
    probabilities, classes = readout.log_probabilities(logits).double().exp(), list(thresholds)
    ratios = probabilities[:, classes] / probabilities.new_tensor(list(thresholds.values()))
    scores = probabilities.clone()
    scores[:, classes] = torch.where(ratios >= 1, 1 + ratios, ratios - 2)
    labels = scores.argmax(1)
    return TopClass(labels, probabilities.gather(1, labels[:, None])[:, 0].float(), top.uncertainty)


def uncertainty_parts(logits: Tensor, readout: Readout) -> Tensor:
    """Columns of the Dirichlet's vacuity, and its expected entropy and information over log K."""
    classes, lam = logits.shape[1], readout.gamma or 1.0
    log_alphas = log_alpha(readout.scaled(logits).double(), lam)
    log_strength = log_alphas.logsumexp(1, keepdim=True)
    log_mean = log_alphas - log_strength
    gaps = digamma_of_log(log_alpha(log_strength, 1.0)) - digamma_of_log(log_alpha(log_alphas, 1.0))
    expected = (log_mean.exp() * gaps).sum(1)
    vacuity = classes * lam * (-log_strength[:, 0]).exp()
    entropies = (part / math.log(classes) for part in (expected, entropy(log_mean) - expected))
    return torch.stack([vacuity, *entropies], dim=1).clamp(0, 1).float()


def top_class_of_parts(parts: Iterable[Tensor], readout: Readout) -> TopClass:
    """For logits that come in parts, each of which is reduced on its own device."""
    found = [[column.cpu() for column in top_class(logits, readout)] for logits in parts]
    return TopClass(*(torch.cat(column) for column in zip(*found, strict=True)))


def calibrated_readout(logits: Tensor, accuracy: float, gamma: float = 0.0) -> Readout:
    rows = logits[:: 1 + len(logits) // _MOST_ROWS].double()
    accuracy = max(accuracy, 1.1 / rows.shape[1])  # a top class is likelier than chance
    centre = math.log(float(rows.std(1).mean()) or 1.0)

    def excess(log_temperature: float) -> float:
        readout = Readout(math.exp(log_temperature), gamma)
        return float(readout.log_probabilities(rows).amax(1).exp().mean()) - accuracy

    coldest, hottest = centre - _WIDEST_FACTOR, centre + _WIDEST_FACTOR
    if excess(coldest) > 0 > excess(hottest):
        found = brentq(excess, coldest, hottest, xtol=1e-6)
    else:
        found = coldest if excess(coldest) <= 0 else hottest
    return Readout(math.exp(found), gamma, calibrated=True)
