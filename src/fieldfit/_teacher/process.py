"""Spreading a few true labels: an average of Gaussian processes, weighted by leaving one out.

Each process predicts how the labels differ from a prior mean. They differ in that mean, and in the
features that their kernel compares (Rasmussen and Williams, 2006, sections 2.2 and 5.4.2).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fieldfit._teacher.constants import LABEL_NOISE, OFFSET_VARIANCE


@dataclass(frozen=True)
class Process:
    """The average is itself a weighted mean, plus a linear function of each set of features.

    `left_out` has each labelled image's scores without its own label, and `evidence` says how well
    those fit, as a logarithm.
    """

    mean_weights: Tensor
    coefficients: Sequence[Tensor]
    offset: Tensor
    left_out: Tensor
    evidence: float

    @classmethod
    def of(
        cls,
        features: Sequence[Tensor],
        means: Sequence[Tensor],
        truth: Tensor,
        doubt: Tensor | float = 0.0,
    ) -> "Process":
        """All have a row for each labelled image. `doubt` is added to a label's variance.

        The kernels are the products of each set of `features`, and the mean of those.
        """
        count = len(features)
        mixes = torch.cat([torch.eye(count), torch.full([1, count], 1 / count)])
        noise = (torch.full([len(truth)], LABEL_NOISE) + doubt).diag()
        kernels = torch.tensordot(mixes, torch.stack([each @ each.T for each in features]), 1)
        inverses = (kernels + OFFSET_VARIANCE + noise).inverse()
        # From here on, the dimensions are kernels, means, images and classes.
        duals = torch.einsum("kij,mjc->kmic", inverses, truth - torch.stack(list(means)))
        errors = duals / inverses.diagonal(0, 1, 2)[:, None, :, None]
        evidence = log_evidence(errors)
        weights = evidence.flatten().softmax(0).view_as(evidence)
        by_set = torch.einsum("km,kf,kmic->fic", weights, mixes, duals)
        return cls(
            weights.sum(0),
            [each.T @ own for each, own in zip(features, by_set, strict=True)],
            OFFSET_VARIANCE * by_set.sum((0, 1)),
            truth - torch.einsum("km,kmic->ic", weights, errors),
            float(evidence.logsumexp((0, 1))) - math.log(evidence.numel()),
        )

    def __call__(self, features: Sequence[Tensor], means: Sequence[Tensor]) -> Tensor:
        """Scores, which are like probabilities but may leave their range."""
        parts = [weight * mean for weight, mean in zip(self.mean_weights, means, strict=True)]
        parts += [each @ own for each, own in zip(features, self.coefficients, strict=True)]
        return sum(parts, self.offset)


def log_evidence(errors: Tensor) -> Tensor:
    """Of Gaussian errors, as images × classes. One more is added, so that no fit is perfect."""
    return -errors.shape[-2] / 2 * (errors.square().sum((-2, -1)) + 1).log()


def log_likelihood(chances: Tensor, classes: int) -> Tensor:
    """Of labels that have these `chances`, along the last dimension, and may be wrong."""
    return ((1 - LABEL_NOISE) * chances + LABEL_NOISE / classes).log().sum(-1)


def softmax_scale(left_out: Tensor, truth: Tensor) -> float:
    """The factor that makes scores logits: its posterior mean, which is steadier than the best.

    Beforehand, a class that leads by 1 gets about 95%, within a factor of about 1.6.
    """
    classes, logarithms = truth.shape[1], torch.linspace(-1.5, 1.5, 31)
    scales = (3 + math.log(classes)) * logarithms.exp()
    right = torch.stack([((scale * left_out).softmax(1) * truth).sum(1) for scale in scales])
    likelihoods = log_likelihood(right, classes)
    return float(((likelihoods - 2 * logarithms.square()).softmax(0) @ scales.log()).exp())


def odds_of_being_wrong(left_out: Tensor, truth: Tensor) -> Tensor:
    """From each label's probabilities without it. A mistake names any other class alike."""
    right = (1 - LABEL_NOISE) * (left_out * truth).sum(1)
    return LABEL_NOISE / (truth.shape[1] - 1) / (right + 1e-6)
