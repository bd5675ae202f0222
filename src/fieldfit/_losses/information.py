"""Information maximisation, as in SHOT (Liang, Hu and Feng, ICML 2020)."""

import math

from torch import Tensor


def entropy(log_probabilities: Tensor) -> Tensor:
    """In nats, over the last dimension."""
    return -(log_probabilities.exp() * log_probabilities).sum(-1)


def information_loss(log_probabilities: Tensor) -> Tensor:
    """Mean H(p) − H(mean p): sure of each sample, and spread over the classes. One value."""
    log_mean = log_probabilities.logsumexp(0) - math.log(len(log_probabilities))
    return entropy(log_probabilities).mean() - entropy(log_mean)
