"""Confidence regularisers of CRST (Zou, Yu, Liu, Kumar and Wang, ICCV 2019)."""

from torch import Tensor

from fieldfit._losses.information import entropy


def mrkld(logits: Tensor) -> Tensor:
    return -logits.log_softmax(1).mean(1)


def mrent(logits: Tensor) -> Tensor:
    return -entropy(logits.log_softmax(1))


def mrl2(logits: Tensor) -> Tensor:
    return logits.softmax(1).square().sum(1)


def lrent_labels(log_ratios: Tensor, weight: float) -> Tensor:
    """Soft labels ∝ (p / λ)^(1 / weight), from log(p / λ)."""
    return (log_ratios / weight).softmax(1)
