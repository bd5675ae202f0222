"""Soft pseudo-labels on which the source model and the target's clusters agree.

The model's probabilities are propagated over a graph of mutual nearest neighbours (after Zhu and
Ghahramani, 2002), then refined by EM with one centroid for each class and estimated class shares.
"""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize

from fieldfit._methods.auto import constants
from fieldfit._methods.auto.neighbours import (
    beyond_chance,
    nearest,
    neighbourhood_size,
    typical_class_size,
)
from fieldfit._priors import Prior

_BALANCING_STEPS = 30  # until the shares are met
_TINY = 1e-12


class Variant(NamedTuple):
    """A way to propagate the source model's probabilities.

    Under a domain shift a model over-predicts a few classes, but those may also really be common.
    Each class is divided by its predicted share to the power `bias`. A `broad` variant averages
    over whole clusters, and weighs more against the centroids.
    """

    bias: float
    broad: bool


DEFAULT_VARIANT = "near"
VARIANTS = {
    DEFAULT_VARIANT: Variant(0.5, broad=False),
    "broad": Variant(0.5, broad=True),
    "even": Variant(1.0, broad=True),
}


class Consensus:
    """`space` holds unit features, and `source` the source model's probabilities."""

    def __init__(self, space: Tensor, source: Tensor) -> None:
        self._space, self._source = space, source
        self.neighbours = nearest(space, neighbourhood_size(source.argmax(1)))
        cosines, indices = self.neighbours
        mutual = (indices[indices] == torch.arange(len(space))[:, None, None]).any(2)
        self._edges = cosines.clamp(min=0).square() * mutual

    def best_variant(self, labels: Mapping[str, Tensor], with_ties: bool) -> str:
        """The one under which most neighbours share a label. A `+` joins those tied with it."""
        kappas = {name: self.neighbours.kappa(each) for name, each in labels.items()}
        best = max(kappas, key=kappas.__getitem__)
        level = (name for name in kappas if kappas[best] - kappas[name] < constants.TIE_MARGIN)
        return "+".join(level) if with_ties else best

    def separation(self, labels: Tensor) -> float:
        """The weight of the edges that join equal labels, beyond chance."""
        joined = self._edges[labels[self.neighbours.indices] == labels[:, None]].sum()
        share = float(joined / (self._edges.sum() + _TINY))
        return beyond_chance(share, typical_class_size(labels) / len(labels))

    def contradicts(self, prior: Prior) -> bool:
        """A wrong prior both splits clusters and overrules the model's predictions."""
        free, held = (self.labels(each).argmax(1) for each in (None, prior))
        split = self.neighbours.kappa(free) - self.neighbours.kappa(held)
        predicted = self._source.argmax(1)
        overruled = float((free == predicted).float().mean() - (held == predicted).float().mean())
        return min(split, overruled) > constants.TIE_MARGIN

    def smoothed(self) -> Tensor:
        """The source model's probabilities, averaged among neighbours and sharpened."""
        return normalize(self.averaged() ** constants.SHARPNESS, p=1)

    def averaged(self) -> Tensor:
        return self._propagated(self._source, constants.SMOOTHING_WEIGHT)

    def labels(self, prior: Prior | None = None, variant: str = DEFAULT_VARIANT) -> Tensor:
        each = [self._labels_of(VARIANTS[name], prior) for name in variant.split("+")]
        return torch.stack(each).mean(0)

    def with_veto(self, labels: Tensor) -> Tensor:
        """A large cluster keeps its class unless the model, averaged over it, prefers another.

        It then gets smoothed labels: a rare class's centroid may have drifted into a common class.
        """
        assigned, classes = labels.argmax(1), labels.shape[1]
        votes = self._source.new_zeros(classes, classes).index_add_(0, assigned, self._source)
        sizes = assigned.bincount(minlength=classes)
        outvoted = votes.amax(1) - votes.diagonal() > constants.TIE_MARGIN * sizes
        vetoed = outvoted & (sizes > constants.TIE_MARGIN * len(assigned))
        return torch.where(vetoed[assigned, None], self.smoothed(), labels)

    def _labels_of(self, variant: Variant, prior: Prior | None) -> Tensor:
        bias, broad = variant
        probabilities = normalize(self._source / (self._source.mean(0) + _TINY) ** bias, p=1)
        breadth = constants.BREADTH if broad else 1
        probabilities = self._propagated(
            probabilities, constants.PROPAGATION_WEIGHT / breadth, breadth * constants.STEPS
        )
        labels, source_weight = normalize(probabilities**constants.SHARPNESS, p=1), 0.0
        for round_index in range(constants.STEPS):
            others = (labels.sum(0) - labels).clamp(min=0)
            scores = (
                constants.CONCENTRATION * cosines_to_centroids(self._space, labels)
                + breadth * (probabilities + _TINY).log()
            )
            scores += others.log1p() + source_weight * self._source
            labels = self._propagated(balanced(scores, prior), 1.0)
            if round_index == 0:
                source_weight = self._source_weight(labels)
        return labels

    def _propagated(self, start: Tensor, own_weight: float, steps: int = constants.STEPS) -> Tensor:
        """Each row becomes a mean of its start and of its neighbours' rows."""
        rows, total = start, self._edges.sum(1, keepdim=True) + own_weight
        for _ in range(steps):
            theirs = embedding_bag(
                self.neighbours.indices, rows, mode="sum", per_sample_weights=self._edges
            )
            rows = (theirs + own_weight * start) / total
        return rows

    def _source_weight(self, labels: Tensor) -> float:
        """A model that mostly agrees with the clusters keeps its confident predictions.

        That protects against centroids of few images, so it fades as classes grow.
        """
        agreeing = int((labels.argmax(1) == self._source.argmax(1)).sum())
        odds = (agreeing + 1) / (len(labels) - agreeing + 1)
        smallness = min(1, constants.LARGE_CLASS / typical_class_size(labels.argmax(1)))
        return min((odds / 2) ** 2, constants.MOST_SOURCE_WEIGHT) * smallness**2


def cosines_to_centroids(space: Tensor, labels: Tensor) -> Tensor:
    """To each class's centroid of the other images, so that none supports its own label."""
    sums = labels.T @ space
    products = space @ sums.T
    squares = sums.square().sum(1) - 2 * labels * products + labels.square()
    return (products - labels) / (squares.clamp(min=0) + 1e-3).sqrt()


def balanced(scores: Tensor, prior: Prior | None) -> Tensor:
    """Probabilities, scaled by class to the nearest shares that the prior allows (Sinkhorn)."""
    labels = scores.double().softmax(1)
    if prior is not None:
        shares = torch.from_numpy(prior.nearest_shares(labels.mean(0).numpy()))
        for _ in range(_BALANCING_STEPS):
            labels = normalize(
                labels * (shares / labels.mean(0).clamp(min=1e-300)), p=1, eps=1e-300
            )
    return labels.float()
