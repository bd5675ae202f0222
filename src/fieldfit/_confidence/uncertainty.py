"""How unsure a model is of each row, from 0 to 1."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from fieldfit._confidence.readout import log_probabilities, scaled_logits
from fieldfit._losses.evidential import digamma_of_log, log_alpha
from fieldfit._losses.information import entropy
from fieldfit._models.model import Readout

PARTS = ("vacuity", "aleatoric", "epistemic")


class Answers(NamedTuple):
    labels: Tensor
    confidence: Tensor
    uncertainty: Tensor


def answers(logits: Tensor, readout: Readout) -> Answers:
    """Uncertainty is 1 less the lead of the top class over the next."""
    top = log_probabilities(logits, readout).topk(2, dim=1).values.exp()
    return Answers(logits.argmax(1), top[:, 0], 1 - (top[:, 0] - top[:, 1]))


def uncertainty_parts(logits: Tensor, readout: Readout) -> Tensor:
    """Columns of the Dirichlet's vacuity, and its expected entropy and information over log K."""
    classes, lam = logits.shape[1], readout.gamma or 1.0
    log_alphas = log_alpha(scaled_logits(logits, readout).double(), lam)
    log_strength = log_alphas.logsumexp(1, keepdim=True)
    log_mean = log_alphas - log_strength
    gaps = digamma_of_log(log_alpha(log_strength, 1.0)) - digamma_of_log(log_alpha(log_alphas, 1.0))
    expected = (log_mean.exp() * gaps).sum(1)
    vacuity = classes * lam * (-log_strength[:, 0]).exp()
    entropies = (part / math.log(classes) for part in (expected, entropy(log_mean) - expected))
    return torch.stack([vacuity, *entropies], dim=1).clamp(0, 1).float()
