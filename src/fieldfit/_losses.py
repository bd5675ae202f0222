"""The losses, as functions of rows of K logits. Most give one value a row.

The evidential ones are from Rai, Thakur, Jangid and Kurmi, "Label Calibration in Source Free Domain
Adaptation", after Zong et al. (AAAI 2024). Evidence is exp(o), which overflows, so they work on
logarithms. MRKLD, MRENT, MRL2 and LRENT are CRST's (Zou, Yu, Liu, Kumar and Wang, ICCV 2019).
"""

import math
from typing import Literal

import torch
from torch import Tensor

KlForm = Literal["printed", "zong"]
_LOG_SERIES_FROM = math.log(20)


def entropy(log_probabilities: Tensor) -> Tensor:
    """In nats, over the last dimension."""
    return -(log_probabilities.exp() * log_probabilities).sum(-1)


def information_loss(log_probabilities: Tensor) -> Tensor:
    """Mean H(p) − H(mean p), one value: SHOT's loss (Liang, Hu and Feng, ICML 2020)."""
    log_mean = log_probabilities.logsumexp(0) - math.log(len(log_probabilities))
    return entropy(log_probabilities).mean() - entropy(log_mean)


def mrkld(logits: Tensor) -> Tensor:
    return -logits.log_softmax(1).mean(1)


def mrent(logits: Tensor) -> Tensor:
    return -entropy(logits.log_softmax(1))


def mrl2(logits: Tensor) -> Tensor:
    return logits.softmax(1).square().sum(1)


def lrent_labels(log_ratios: Tensor, weight: float) -> Tensor:
    """Soft labels ∝ (p / λ)^(1 / weight), from log(p / λ)."""
    return (log_ratios / weight).softmax(1)


def energy(logits: Tensor) -> Tensor:
    """−log Σ exp(o), as in Liu et al., "Energy-constrained Self-training for Unsupervised Domain
    Adaptation". It has no lower bound: a constant added to every logit lowers it."""
    return -logits.logsumexp(1)


def log_alpha(logits: Tensor, constant: float) -> Tensor:
    """log(exp(o) + constant): the Dirichlet parameters, with λ as the constant."""
    return torch.logaddexp(logits, logits.new_full((), math.log(constant))) if constant else logits


def calibrated_log_softmax(logits: Tensor, gamma: float) -> Tensor:
    """log q, where q ∝ exp(o) + γ. At γ = 0 it is the plain softmax."""
    return log_alpha(logits, gamma).log_softmax(1)


def evidential_nll(logits: Tensor, labels: Tensor, lam: float) -> Tensor:
    """log S − log α_y."""
    return torch.nn.functional.cross_entropy(log_alpha(logits, lam), labels, reduction="none")


def evidential_kl(logits: Tensor, labels: Tensor, lam: float, form: KlForm = "printed") -> Tensor:
    """KL(Dir(α̃) ‖ Dir(1)) / K, where α̃ has no evidence for the label.

    The textbook form subtracts terms of size α log α and loses every digit. Here those terms are
    cancelled by hand, inside `_gamma_remainder`.
    """
    classes = logits.shape[1]
    others = log_alpha(logits, lam) - (math.log(lam) if form == "zong" else 0)
    log_misleading = others.scatter(1, labels[:, None], 0.0)
    log_strength = log_misleading.logsumexp(1)
    divergence = (
        _gamma_remainder(log_strength)
        + (classes - 1) * digamma_of_log(log_strength)
        - _gamma_remainder(log_misleading).sum(1)
        - math.lgamma(classes)
    )
    return divergence / classes


def digamma_of_log(log_x: Tensor) -> Tensor:
    small, large, inverse = _branches(log_x)
    series = large - inverse / 2 - inverse**2 / 12 + inverse**4 / 120
    return torch.where(log_x < _LOG_SERIES_FROM, small.digamma(), series)


def _gamma_remainder(log_x: Tensor) -> Tensor:
    """log Γ(x) − (x − 1)ψ(x) + x, which grows only as ½ log x."""
    small, large, inverse = _branches(log_x)
    exact = small.lgamma() - (small - 1) * small.digamma() + small
    tail = inverse * (1 / 3 + inverse * (1 / 12 + inverse / 90))
    series = (large + math.log(2 * math.pi * math.e)) / 2 - tail
    return torch.where(log_x < _LOG_SERIES_FROM, exact, series)


def _branches(log_x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """x, log x and 1/x, each clamped so that the branch not taken has a finite gradient."""
    large = log_x.clamp(min=_LOG_SERIES_FROM - 1)
    return log_x.clamp(max=_LOG_SERIES_FROM + 1).exp(), large, (-large).exp()
