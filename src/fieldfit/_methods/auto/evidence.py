"""Whether the target's clusters are the model's classes, and a test on held-out images."""

import math
from dataclasses import dataclass, replace
from itertools import combinations
from statistics import fmean
from typing import Annotated, Literal, NamedTuple

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import normalize

from fieldfit._methods.auto import constants
from fieldfit._methods.auto.consensus import DEFAULT_VARIANT, VARIANTS, Consensus
from fieldfit._methods.auto.neighbours import cohen_kappa, typical_class_size
from fieldfit._priors import Prior

AdaptationStep = Literal["keep", "correct", "smooth", "consensus"]


class DecisionThresholds(NamedTuple):
    relevant: float = constants.RELEVANT_KAPPA
    separated: float = constants.SEPARATED_KAPPA
    stable: float = constants.STABLE_KAPPA
    unsure: float = constants.UNSURE_CONFIDENCE
    guessing: float = constants.GUESSING_CONFIDENCE


_DEFAULT = DecisionThresholds()


@dataclass(frozen=True)
class Evidence:
    """From `relevance` on, each is a κ, and 0 where the images are too few to measure it."""

    distinct_images: int
    top_share: float  # of the commonest prediction, or what the prior allows it if that is less
    confidence: float  # the source model's mean
    support: float = 0.0  # the share of its predictions that the consensus confirms
    relevance: float = 0.0  # of the model's predictions, among nearest neighbours
    cohesion: float = 0.0  # of the consensus, among nearest neighbours
    separation: float = 0.0  # of the consensus, along the graph's edges
    variants: Annotated[float, Field(alias="readings")] = 0.0  # of the two that agree least
    halves: float = 0.0  # of all images and of random halves, labelled separately
    names: float = 0.0  # of the consensus, and of the labels that a guide reads from the names

    @property
    def too_few(self) -> bool:
        return self.distinct_images < constants.FEWEST_IMAGES

    @property
    def one_class(self) -> bool:
        return self.top_share >= constants.DOMINANT_SHARE

    @property
    def unreliable(self) -> bool:
        """Whether the source model often gives nearest neighbours different classes."""
        return not (self.too_few or self.one_class) and self.relevance < constants.RELEVANT_KAPPA

    @property
    def confirmed(self) -> bool:
        """Whether the classes' names and the clusters say the same."""
        stable = min(self.names, self.cohesion, self.halves) >= constants.STABLE_KAPPA
        return stable and not self.one_class

    @property
    def strong(self) -> bool:
        """Whether the consensus can stand in for true labels, whatever the model's confidence."""
        if self.confirmed:
            return True
        clear = (
            self.separation >= constants.SEPARATED_KAPPA
            or self.cohesion >= constants.COHESIVE_KAPPA
        )
        stable = self.halves >= constants.STABLE_KAPPA
        return clear and stable and not self.unreliable and self.step() == "consensus"

    def step(self, informed: bool = False, least: DecisionThresholds = _DEFAULT) -> AdaptationStep:
        """`informed`: source images, names or a prior say something that the model does not."""
        if self.too_few or self.one_class:
            return "keep"
        if self.confirmed or (self.cohesion > self.relevance and self._supports_consensus(least)):
            return "consensus"
        if self.relevance >= least.relevant:
            return "smooth"
        return "correct" if informed else "keep"

    def _supports_consensus(self, least: DecisionThresholds) -> bool:
        """The less confident the model is, the less evidence the consensus needs."""
        if self.confidence < least.guessing and min(self.cohesion, self.halves) >= least.stable:
            return True
        if self.confidence < least.unsure and self.variants >= least.stable:
            return self.relevance >= least.relevant or self.separation >= least.separated
        return (
            self.relevance >= least.relevant
            and self.separation >= least.separated
            and min(self.variants, self.halves) >= least.stable
        )

    def allows_veto(self, prior: Prior | None) -> bool:
        """Whether the model may overrule a cluster's class. A prior keeps rare classes small."""
        outvoted = self.strong and self.confidence < constants.UNSURE_CONFIDENCE
        return prior is None and not self.unreliable and not outvoted


class Findings(NamedTuple):
    """The evidence, and the consensus `labels` that it was measured on, with their `variant`."""

    evidence: Evidence
    labels: Tensor
    variant: str = DEFAULT_VARIANT
    power: float = 1.0


def measure_evidence(
    space: Tensor, source: Tensor, prior: Prior | None = None, initial: Tensor | None = None
) -> Findings:
    """`space` holds unit features of distinct images, and `source` the model's probabilities.

    `initial` probabilities replace those in the consensus only: any that the guide has shaped would
    follow the guide's clusters, whatever those are.
    """
    initial, predicted = source if initial is None else initial, source.argmax(1)
    basic = len(source), _top_share(predicted, source.shape[1], prior), float(source.amax(1).mean())
    if len(source) < constants.FEWEST_IMAGES:
        return Findings(Evidence(*basic), predicted)
    consensus = Consensus(space, initial)
    by_variant = {name: consensus.labels(prior, name).argmax(1) for name in VARIANTS}
    relevance = consensus.neighbours.kappa(predicted)
    # For an unreliable model the variants contradict each other, so ties are not averaged.
    variant = consensus.best_variant(by_variant, with_ties=relevance >= constants.RELEVANT_KAPPA)
    variant = variant if prior is None else DEFAULT_VARIANT  # a prior fixes the shares itself
    soft = consensus.labels(prior, variant)
    labels = soft.argmax(1)
    halves = (_in_halves(space, initial, prior, variant, seed) for seed in range(constants.SPLITS))
    evidence = Evidence(
        *basic,
        support=float((labels == predicted).double().mean()),
        relevance=relevance,
        cohesion=consensus.neighbours.kappa(labels),
        separation=consensus.separation(labels),
        variants=min(cohen_kappa(*pair) for pair in combinations(by_variant.values(), 2)),
        halves=fmean(cohen_kappa(labels, each) for each in halves),
    )
    if evidence.step() == "consensus" and evidence.allows_veto(prior):
        labels = consensus.with_veto(soft).argmax(1)
        evidence = replace(evidence, support=float((labels == predicted).double().mean()))
    return Findings(evidence, labels, variant)


def measure_with_tempering(
    space: Tensor, source: Tensor, prior: Prior | None, initial: Tensor
) -> Findings:
    """As `measure_evidence`, with flatter `initial` probabilities if the evidence stays strong.

    That needs large classes, whose centroids are reliable. A rare class needs the model's full
    weight, or its centroid would drift into a common class.
    """
    found = measure_evidence(space, source, prior, initial)
    counts = found.labels.bincount(minlength=source.shape[1]).double()
    large = typical_class_size(found.labels) >= constants.LARGE_CLASS
    if found.evidence.strong and large and counts.min() >= constants.FADING * counts.mean():
        flatter = measure_evidence(space, source, prior, tempered(initial, constants.FADING))
        if flatter.evidence.strong:
            return flatter._replace(power=constants.FADING)
    return found


def tempered(probabilities: Tensor, power: float) -> Tensor:
    return probabilities if power == 1 else normalize(probabilities**power, p=1)


def _top_share(predicted: Tensor, classes: int, prior: Prior | None) -> float:
    shares = predicted.bincount(minlength=classes).double().numpy() / len(predicted)
    allowed = shares if prior is None else prior.nearest_shares(shares)
    return float(min(shares.max(), allowed[shares.argmax()]))


def _in_halves(
    space: Tensor, initial: Tensor, prior: Prior | None, variant: str, seed: int
) -> Tensor:
    labels = torch.empty(len(space), dtype=torch.long)
    for half in torch.randperm(len(space), generator=torch.Generator().manual_seed(seed)).chunk(2):
        labels[half] = Consensus(space[half], initial[half]).labels(prior, variant).argmax(1)
    return labels


class HeldOutTest(NamedTuple):
    """Of the held-out images, how many gained and how many lost their neighbours' label."""

    images: int
    won: int
    lost: int

    @property
    def failed(self) -> bool:
        """A sign test: by chance alone, the two counts stay within two standard deviations."""
        return self.lost - self.won > 2 * math.sqrt(self.won + self.lost)


def held_out_test(votes: Tensor, before: Tensor, after: Tensor) -> HeldOutTest:
    """`votes` holds the commonest label among each image's neighbours."""
    was, now = before == votes, after == votes
    return HeldOutTest(len(votes), int((now & ~was).sum()), int((was & ~now).sum()))
