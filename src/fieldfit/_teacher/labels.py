"""What the user's labels add to the consensus, and how far they can be trusted."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from fieldfit._priors import Prior
from fieldfit._teacher.consensus import prior_factors
from fieldfit._teacher.constants import (
    CONTRADICTED,
    FEWEST_LABELS,
    LABEL_NOISE,
    LEAST_SHARE,
    MARGIN,
    ONE_SIDED,
    REBALANCING,
    SIGNIFICANCE,
)
from fieldfit._teacher.new_classes import are_new
from fieldfit._teacher.process import (
    Process,
    log_evidence,
    log_likelihood,
    odds_of_being_wrong,
    softmax_scale,
)
from fieldfit._teacher.sample import Seen
from fieldfit._teacher.sign_test import SignTest


@dataclass(frozen=True)
class LabelFit:
    """`left_out` has each labelled image's probabilities without its own label.

    Labels are `informative` unless they look shuffled, or all name one class. They are `one_sided`
    if they come from one part of the images, and so say nothing of the rest.
    """

    process: Process
    scale: float
    left_out: Tensor
    informative: bool
    one_sided: bool
    prior_factors: Tensor | None = None

    @classmethod
    def of(cls, seen: Seen, label_free: Tensor, places: Tensor, labels: Tensor) -> "LabelFit":
        """The images at these `places` of `seen` have the `labels`."""
        truth, joint = one_hot(labels, label_free.shape[1]).float(), seen.views.joint
        several, count = len(labels.unique()) > 1, len(labels)
        offset = float((joint[places].mean(0) - joint.mean(0)).square().sum())
        one_sided = not several or offset > max(ONE_SIDED**2 / count, MARGIN)

        features = [each[places] for each in seen.features]
        means = [each[places] for each in _means(seen, label_free, one_sided)]
        trusting = Process.of(features, means, truth)
        scale = softmax_scale(trusting.left_out, truth)
        # Each label has a say in the doubts about the others, so only the first fit is a fair test.
        left_out = (scale * trusting.left_out).softmax(1)
        process = Process.of(features, means, truth, odds_of_being_wrong(left_out, truth))

        # Labels teach if the images predict them better than their shares do, or if even those
        # shares predict them better than the consensus.
        by_shares = float(log_evidence((truth - truth.mean(0)) * count / max(count - 1, 1)))
        doubt = -math.log(SIGNIFICANCE) * (count < FEWEST_LABELS)
        test = SignTest.of(labels, label_free[places].argmax(1), left_out.argmax(1))
        informative = trusting.evidence + doubt > by_shares or (several and test.shows_gain)
        # Nothing else can teach a class that the model lacks.
        informative |= bool(are_new(seen.images.source, labels).any())
        return cls(process, scale, left_out, informative, one_sided)

    def __call__(self, seen: Seen, label_free: Tensor) -> Tensor:
        logits = self.scale * self.process(seen.features, _means(seen, label_free, self.one_sided))
        return (logits + (0 if self.prior_factors is None else self.prior_factors.log())).softmax(1)

    def accuracy(self, probabilities: Tensor, labels: Tensor) -> float:
        """On images with these `probabilities`, by how far the left-out `labels` bear such out.

        The labels' own accuracy would be too low, since the hard images are asked for.
        """
        sure, said = self.left_out.max(1)
        excess = float(((said == labels).float() - sure).mean())
        own = float(probabilities.amax(1).mean())
        return own + excess * (1 - own) / max(1 - float(sure.mean()), 1 - own, LABEL_NOISE)

    def with_prior(
        self, prior: Prior, probabilities: Tensor, labels: Tensor, plausible: bool
    ) -> "LabelFit":
        """If it makes the left-out `labels` likelier, or is `plausible` and does little harm."""
        factors = prior_factors(probabilities, prior)
        both = self.left_out, normalize(self.left_out * factors, p=1)
        was, now = (
            log_likelihood(each.gather(1, labels[:, None])[:, 0], len(factors)) for each in both
        )
        return (
            self
            if now - was < plausible * math.log(SIGNIFICANCE)
            else replace(self, prior_factors=factors)
        )

    def doubted(self, labels: Tensor) -> list[tuple[int, int]]:
        """The rows that other labels contradict, the most firmly first, and a likelier class."""
        top, likelier = self.left_out.max(1)
        leads = top - self.left_out.gather(1, labels[:, None])[:, 0]
        rows = leads.argsort(descending=True, stable=True)[: int((leads > CONTRADICTED).sum())]
        return list(zip(rows.tolist(), likelier[rows].tolist(), strict=True))


def rarity(shares: Tensor) -> Tensor:
    return (shares + LEAST_SHARE) ** -REBALANCING


def _means(seen: Seen, label_free: Tensor, one_sided: bool) -> list[Tensor]:
    """One-sided labels cannot show that another mean is better than the consensus."""
    uniform = torch.full_like(label_free, 1 / label_free.shape[1])
    return [label_free, *[uniform, seen.images.source, seen.opinion] * (not one_sided)]
