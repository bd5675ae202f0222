"""The teacher itself: fitted to a sample of the images, it gives probabilities for any image."""

from dataclasses import dataclass
from functools import cached_property

import torch
from scipy.optimize import brentq
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from fieldfit._core.ridge import Ridge, with_intercept
from fieldfit._priors import Prior
from fieldfit._teacher.consensus import Consensus
from fieldfit._teacher.constants import MARGIN, MOST_OVERRULED, OVERCONFIDENCE, SHARES_IN_DOUBT
from fieldfit._teacher.evidence import TINY, Embedded, Evidence
from fieldfit._teacher.graph import ROWS_AT_ONCE
from fieldfit._teacher.labels import LabelFit, rarity
from fieldfit._teacher.ood import Unknown, find_unknown
from fieldfit._teacher.sample import Sample, Seen, sample_rows


@dataclass(frozen=True)
class Teacher:
    """Calling it gives the probabilities of new images.

    Their mean top value is its estimate of its own accuracy. Without labels, the consensus is
    raised to `power` to make it so.
    """

    target: Embedded
    originals: Tensor
    evidence: Evidence
    unknown: Unknown
    sample: Sample
    consensus: Consensus
    power: float
    labels: LabelFit | None
    prior_used: bool | None

    def __call__(self, images: Embedded) -> Tensor:
        parts = torch.arange(len(images.source)).split(ROWS_AT_ONCE)
        return torch.cat([self._posterior(self.sample.see(images.rows(rows))) for rows in parts])

    def _posterior(self, seen: Seen, label_free: Tensor | None = None) -> Tensor:
        if label_free is None:
            label_free = self.consensus(seen.opinion, seen.views, seen.links)
        if self.labels is not None and self.taught:
            return self.labels(seen, label_free)
        return _tempered(label_free, self.power)

    @property
    def taught(self) -> bool:
        """Whether it follows labels of the user's."""
        return self.labels is not None and self.labels.informative

    @cached_property
    def probabilities(self) -> Tensor:
        """Of the target's own images."""
        own, told = self._posterior(self.sample.seen, self.consensus.probabilities), self.evidence
        rows = self.sample.extended(own, self.target, self._posterior)
        if self.taught:
            rows[told.annotations.indices] = one_hot(told.annotations.labels, own.shape[1]).float()
        return rows

    @cached_property
    def chances(self) -> Tensor:
        """What stands in for the truth: the probabilities, corrected by the left-out labels."""
        if self.labels is None or not self.taught:
            return self.probabilities
        own = self.probabilities[self.judged]
        accuracy = self.labels.accuracy(own, self.evidence.annotations.labels)
        return _tempered(self.probabilities, _power(own, accuracy))

    @cached_property
    def class_weights(self) -> Tensor:
        """What a mistake on an image of each class costs. Only labels can show that one is rare."""
        shares = self.probabilities[self.unknown.ordinary].mean(0)
        weights = rarity(shares) if self.taught else torch.ones_like(shares)
        return weights / (weights @ shares)

    def rebalanced(self, probabilities: Tensor) -> Tensor:
        """Their top class is the one whose mistakes cost least (Menon et al., 2021)."""
        return normalize(probabilities * self.class_weights, p=1)

    @property
    def targets(self) -> Tensor:
        """Sharper, so that a student learns each image's class and not only its odds.

        An image that was set aside is taught no class, as far as it is believed to have none.
        """
        sharp = _tempered(self.rebalanced(self.probabilities), 2 if self.taught else 1 / self.power)
        doubt = (self.unknown.set_aside * self.unknown.believed)[:, None]
        return sharp.lerp(torch.full_like(sharp, 1 / sharp.shape[1]), doubt)

    @property
    def relevance_of_guide(self) -> float:
        """From 0 to 1, which it reaches where the guide explains half of the classes' variance."""
        classes = self.probabilities[self.sample.rows]
        ridge = Ridge.of(with_intercept(self.sample.seen.views.guide), classes)
        errors = (ridge.left_out(classes) - classes).square().mean()
        return float((2 - 2 * errors / (classes.var(0).mean() + TINY)).nan_to_num().clamp(0, 1))

    def with_features(self, own: Tensor) -> "Teacher":
        """Fitted again, with other features in place of the model's own."""
        return fit_teacher(self.target._replace(own=own), self.originals, self.evidence)

    @property
    def distinct(self) -> Tensor:
        """The indices of the images that are neither copies nor set aside."""
        originals = self.originals.unique()
        return originals[~self.unknown.set_aside[originals]]

    @property
    def withheld(self) -> Tensor:
        """For each image, whether it measures the student, or is a copy of one that does."""
        return torch.isin(self.originals, self.originals[self.evidence.annotations.withheld])

    @property
    def judged(self) -> Tensor:
        """Those of them that have no label, and never had."""
        distinct, told = self.distinct, self.evidence.annotations
        taught = self.originals[torch.cat([told.indices, told.earlier, told.withheld])]
        others = distinct[~torch.isin(distinct, taught)]
        return others if len(others) else self.originals.unique()


def fit_teacher(target: Embedded, originals: Tensor, evidence: Evidence) -> Teacher:
    """The target's images are in a random order. `originals` come from `find_originals`."""
    told, (count, classes) = evidence.annotations, target.source.shape
    rows = sample_rows(originals, evidence.blank_mask(count), told.answered, classes)
    sample = Sample.of(target, rows, evidence)
    unknown = find_unknown(sample, target, evidence)
    if unknown.set_aside[rows].any():
        rows = sample_rows(originals, unknown.set_aside, told.indices, classes)
        sample = Sample.of(target, rows, evidence)

    # A still scene may be a stuck camera, or the good parts that a fixed one mostly sees.
    ordinary, said = unknown.ordinary, one_hot(target.source.argmax(1), classes).float()
    moved = (said[ordinary].mean(0) - said[originals[ordinary].unique()].mean(0)).abs().sum() / 2
    consensus, prior_used = _consensus(sample, evidence.prior, bool(moved < SHARES_IN_DOUBT))
    label_free, labels = consensus.probabilities, None
    if len(told.indices):
        labels = LabelFit.of(sample.seen, label_free, sample.places(told.indices), told.labels)
        if evidence.prior is not None and labels.informative:
            own = labels(sample.seen, label_free)
            labels = labels.with_prior(evidence.prior, own, told.labels, bool(prior_used))
            prior_used = labels.prior_factors is not None
    power = _power(label_free, float(label_free.amax(1).mean()) ** OVERCONFIDENCE)
    return Teacher(
        target, originals, evidence, unknown, sample, consensus, power, labels, prior_used
    )


def _consensus(sample: Sample, prior: Prior | None, repairs: bool) -> tuple[Consensus, bool | None]:
    """With whether the prior is used.

    It may overrule only so many of the model's labels, and hardly any if it splits true clusters.
    """
    seen, graph = sample.seen, sample.graph
    free = Consensus.of(seen.opinion, seen.views, graph, None, repairs)
    if prior is None:
        return free, None
    held = Consensus.of(seen.opinion, seen.views, graph, prior, repairs)
    was, now = (each.probabilities.argmax(1) for each in (free, held))
    said = seen.opinion.argmax(1)
    overruled = float((was == said).double().mean() - (now == said).double().mean())
    splits = float(free.weights.mean()) * (graph.separation(was) - graph.separation(now)) > MARGIN
    return (free, False) if overruled > (MARGIN if splits else MOST_OVERRULED) else (held, True)


def _power(probabilities: Tensor, accuracy: float) -> float:
    """The power at which the mean top probability is `accuracy`, as far as that is above chance."""

    def excess(power: float) -> float:
        return float(_tempered(probabilities, power).amax(1).mean()) - accuracy

    least = 0.01
    if excess(least) < 0 < excess(1):
        return float(brentq(excess, least, 1, xtol=1e-4))
    return least if excess(least) >= 0 else 1.0


def _tempered(probabilities: Tensor, power: float) -> Tensor:
    return (power * (probabilities + TINY).log()).softmax(1)
