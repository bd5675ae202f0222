"""Class probabilities without labels: a mixture of a regression and of clusters.

The regression keeps the part of the model's opinion that the guide can predict from other images.
It is safe, since it can follow any direction, with or without a gap. Clusters repair far more, but
only where they are the classes, so they count as far as gaps separate them and the
regression bears them out.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fieldfit._core.ridge import Ridge, with_intercept
from fieldfit._priors import Prior
from fieldfit._teacher.constants import (
    BIAS,
    BREADTH,
    CONCENTRATION,
    CONTEXT,
    CUT_EDGES,
    DOMINANT_SHARE,
    ROUNDS,
    SHARPNESS,
    STEPS,
)
from fieldfit._teacher.evidence import TINY, Views
from fieldfit._teacher.graph import Graph, Links, cohen_kappa, top_share


@dataclass(frozen=True)
class Consensus:
    """`probabilities` are those of the graph's images. Calling it gives those of any others."""

    probabilities: Tensor
    regression: "Regression"
    clusters: Tensor
    separation: float
    weights: Tensor  # of the clusters, by class

    @classmethod
    def of(
        cls, opinion: Tensor, views: Views, graph: Graph, prior: Prior | None, repairs: bool = True
    ) -> "Consensus":
        """Unless it `repairs` the opinion, it only meets the prior."""
        # Both parts take a dominant class for bias, and would split it into its varieties.
        mixed_classes = repairs and top_share(meeting(opinion, prior).argmax(1)) < DOMINANT_SHARE
        regression = Regression.of(opinion, views.guide, prior, ROUNDS * mixed_classes)
        clusters = cluster(opinion, graph, prior)
        labels = clusters.argmax(1)
        separation = graph.separation(labels)
        # Clusters of backgrounds have gaps too, but say little of the regression's labels.
        relevance = min(max(2 * cohen_kappa(labels, regression.probabilities.argmax(1)), 0), 1)
        trust = relevance**SHARPNESS / (1 + ((1 - separation) / CUT_EDGES) ** SHARPNESS)
        # A rare class's centroid can take a variety of a common class, and is then outvoted on it.
        votes = clusters.T @ regression.probabilities
        weights = mixed_classes * trust * (votes.diagonal() / votes.amax(1).clamp(min=TINY)) ** 2
        mixed = _mixed(regression.probabilities, clusters, weights)
        return cls(mixed, regression, clusters, separation, weights)

    def __call__(self, opinion: Tensor, views: Views, links: Links) -> Tensor:
        regressed = self.regression(opinion, views.guide)
        return _mixed(regressed, links.mean(self.clusters, regressed, 1 / BREADTH), self.weights)


def _mixed(regressed: Tensor, clusters: Tensor, weights: Tensor) -> Tensor:
    return regressed.lerp(clusters, weights[clusters.argmax(1), None])


@dataclass(frozen=True)
class Regression:
    """The opinion, times a power of what ridge regression on the other images says of it."""

    probabilities: Tensor
    coefficients: Tensor
    factors: Tensor  # by class

    @classmethod
    def of(
        cls, opinion: Tensor, features: Tensor, prior: Prior | None, rounds: int
    ) -> "Regression":
        labels = meeting(opinion, prior)
        ridge = Ridge.of(with_intercept(features), labels)
        coefficients, factors = 0 * ridge.coefficients(labels), prior_factors(opinion, prior)
        for _ in range(rounds):
            coefficients, context = (
                ridge.coefficients(labels),
                _probabilities(ridge.left_out(labels)),
            )
            factors = debiasing(labels, BIAS * CONTEXT)
            factors = factors * prior_factors(opinion * context**CONTEXT * factors, prior)
            labels = _normalised(opinion * context**CONTEXT * factors)
        return cls(labels, coefficients, factors)

    def __call__(self, opinion: Tensor, features: Tensor) -> Tensor:
        context = _probabilities(with_intercept(features) @ self.coefficients)
        return _normalised(opinion * context**CONTEXT * self.factors)


def _probabilities(regressed: Tensor) -> Tensor:
    """With a floor, so that a regression cannot rule a class out."""
    return normalize(regressed.clamp(min=0) + 1 / (50 * regressed.shape[1]), p=1)


def _normalised(scores: Tensor) -> Tensor:
    return normalize(scores, p=1, eps=torch.finfo(scores.dtype).tiny)


def debiasing(probabilities: Tensor, power: float) -> Tensor:
    """Factors that divide each class by a power of its share, to which one image is added."""
    return (probabilities.sum(0) + 1).div(len(probabilities)) ** -power


def cluster(opinion: Tensor, graph: Graph, prior: Prior | None) -> Tensor:
    """Label propagation, refined by EM with a centroid and a share for each class.

    All bias is taken out first, since EM finds the shares again.
    """
    links, debiased = graph.mutual, meeting(opinion * debiasing(opinion, 1), prior)
    start = links.propagated(debiased, BREADTH)
    labels, anchor = _normalised(start**SHARPNESS), ROUNDS * (start + TINY).log()
    for _ in range(2 * STEPS):
        sizes = (labels.sum(0) - labels).clamp(min=0).log1p()
        scores = CONCENTRATION * cosines_to_centroids(graph.features, labels) + anchor + sizes
        labels = links.propagated(meeting(scores.double().softmax(1), prior).float())
    return labels


def cosines_to_centroids(features: Tensor, labels: Tensor) -> Tensor:
    """To each class's centroid of the other images, so that none supports its own label."""
    sums = labels.T @ features
    products = features @ sums.T
    squares = sums.square().sum(1) - 2 * labels * products + labels.square()
    return (products - labels) / (squares.clamp(min=0) + 1e-3).sqrt()


def prior_factors(scores: Tensor, prior: Prior | None) -> Tensor:
    """By class. They bring the shares to the nearest ones that the prior allows (Sinkhorn)."""
    factors = torch.ones(scores.shape[1], dtype=torch.double)
    if prior is not None:
        probabilities = _normalised(scores.double()) + TINY
        wanted = torch.from_numpy(prior.nearest_shares(probabilities.mean(0).numpy())) + TINY
        for _ in range(BREADTH * STEPS):
            factors *= wanted / _normalised(probabilities * factors).mean(0)
    return (factors / factors.max()).clamp(min=TINY).to(scores.dtype)


def meeting(scores: Tensor, prior: Prior | None) -> Tensor:
    """Probabilities in proportion to `scores`, but for a factor by class that meets the prior."""
    return _normalised(_normalised(scores) * prior_factors(scores, prior))
