"""Soft labels on which the source model's opinion and the target's own structure agree.

The opinion is spread over a graph of mutual neighbours (after Zhu and Ghahramani, 2002), and then
refined by EM with one centroid for each class and estimated class shares.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize

from fieldfit._confidence.neighbours import nearest, neighbourhood_size, typical_class_size
from fieldfit._priors import Prior

_ROUNDS, _SPREADING_STEPS, _BALANCING_STEPS = 8, 10, 30
_CONCENTRATION = 20.0  # nats for a unit of cosine
_MOST_SOURCE_WEIGHT, _LARGE_CLASS = 16.0, 100
_TINY = 1e-12


class Reading(NamedTuple):
    """How the source model's answers become an opinion.

    A shift sends strangers to a few classes, but those may also really be common. `bias` is the
    power of its predicted share that a class is divided by. A `broad` opinion is averaged over
    whole groups of like images, and holds three times as firmly against the centroids.
    """

    bias: float
    broad: bool


USUAL_READING = "near"
READINGS = {
    USUAL_READING: Reading(0.5, broad=False),
    "broad": Reading(0.5, broad=True),
    "even": Reading(1.0, broad=True),
}


class Consensus:
    """`space` holds unit features, and `source` the source model's probabilities."""

    def __init__(self, space: Tensor, source: Tensor) -> None:
        self._space, self._source = space, source
        self.neighbours = nearest(space, neighbourhood_size(source.argmax(1)))
        cosines, indices = self.neighbours
        mutual = (indices[indices] == torch.arange(len(space))[:, None, None]).any(2)
        self._edges = cosines.clamp(min=0).square() * mutual

    def best_reading(self) -> str:
        """The one whose labels part the fewest neighbours, beyond chance."""
        return max(
            READINGS, key=lambda name: self.neighbours.kappa(self.labels(None, name).argmax(1))
        )

    def labels(self, prior: Prior | None = None, reading: str = USUAL_READING) -> Tensor:
        bias, broad = READINGS[reading]
        opinion = normalize(self._source / (self._source.mean(0) + _TINY) ** bias, p=1)
        own_weight, firmness = (0.1, 3) if broad else (0.5, 1)
        opinion = self._spread(opinion, own_weight, firmness * _SPREADING_STEPS)
        labels, source_weight = normalize(opinion**4, p=1), 0.0
        for round_index in range(_ROUNDS):
            others = (labels.sum(0) - labels).clamp(min=0)
            scores = _CONCENTRATION * self._cosines(labels) + firmness * (opinion + _TINY).log()
            scores += others.log1p() + source_weight * self._source
            labels = self._spread(_balanced(scores, prior), 1.0)
            if round_index == 0:
                source_weight = self._source_weight(labels)
        return labels

    def _spread(self, start: Tensor, own_weight: float, steps: int = _SPREADING_STEPS) -> Tensor:
        """Each row becomes a mean of its start and of its neighbours' rows."""
        rows, total = start, self._edges.sum(1, keepdim=True) + own_weight
        for _ in range(steps):
            theirs = embedding_bag(
                self.neighbours.indices, rows, mode="sum", per_sample_weights=self._edges
            )
            rows = (theirs + own_weight * start) / total
        return rows

    def _cosines(self, labels: Tensor) -> Tensor:
        """To each class's centroid of the other images, so that none vouches for itself."""
        sums = labels.T @ self._space
        products = self._space @ sums.T
        squares = sums.square().sum(1) - 2 * labels * products + labels.square()
        return (products - labels) / (squares.clamp(min=0) + 1e-3).sqrt()

    def _source_weight(self, labels: Tensor) -> float:
        """A model that the structure mostly bears out keeps its sure answers against it.

        That guards against centroids of few images. Large classes can speak for themselves.
        """
        agreeing = int((labels.argmax(1) == self._source.argmax(1)).sum())
        odds = (agreeing + 1) / (len(labels) - agreeing + 1)
        smallness = min(1, _LARGE_CLASS / typical_class_size(labels.argmax(1)))
        return min((odds / 2) ** 2, _MOST_SOURCE_WEIGHT) * smallness**2


def _balanced(scores: Tensor, prior: Prior | None) -> Tensor:
    """Probabilities, scaled by class to the nearest shares that the prior allows (Sinkhorn)."""
    labels = scores.double().softmax(1)
    if prior is not None:
        shares = torch.from_numpy(prior.nearest_shares(labels.mean(0).numpy()))
        for _ in range(_BALANCING_STEPS):
            labels = normalize(
                labels * (shares / labels.mean(0).clamp(min=1e-300)), p=1, eps=1e-300
            )
    return labels.float()
