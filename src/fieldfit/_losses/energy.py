"""The energy of Liu et al., "Energy-constrained Self-training for Unsupervised Domain
Adaptation"."""

from torch import Tensor


def energy(logits: Tensor) -> Tensor:
    """−log Σ exp(o). It has no lower bound: a constant added to every logit lowers it."""
    return -logits.logsumexp(1)
