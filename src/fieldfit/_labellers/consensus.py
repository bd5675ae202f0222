"""Soft labels on which the source model's opinion and the target's own structure agree.

The opinion is spread over a graph of mutual neighbours (after Zhu and Ghahramani, 2002), and then
refined by EM with one centroid for each class and estimated class shares.
"""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize

from fieldfit._confidence.constants import (
    BREADTH,
    CONCENTRATION,
    LARGE_CLASS,
    MOST_SOURCE_WEIGHT,
    READING_WEIGHT,
    SHARPNESS,
    SMOOTHING_WEIGHT,
    STEPS,
    TIE_MARGIN,
)
from fieldfit._confidence.evidence import beyond_chance
from fieldfit._confidence.neighbours import nearest, neighbourhood_size, typical_class_size
from fieldfit._priors import Prior

_BALANCING_STEPS = 30  # until the shares are met
_TINY = 1e-12


class Reading(NamedTuple):
    """How the source model's answers become an opinion.

    A shift sends strangers to a few classes, but those may also really be common. `bias` is the
    power of its predicted share that a class is divided by. A `broad` opinion is averaged over
    whole groups of like images, and holds more firmly against the centroids.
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

    def best_reading(self, labels: Mapping[str, Tensor], with_ties: bool) -> str:
        """The one whose labels part the fewest neighbours. A `+` joins those level with it."""
        kappas = {name: self.neighbours.kappa(each) for name, each in labels.items()}
        best = max(kappas, key=kappas.__getitem__)
        level = (name for name in kappas if kappas[best] - kappas[name] < TIE_MARGIN)
        return "+".join(level) if with_ties else best

    def separation(self, labels: Tensor) -> float:
        """The weight of the links that join equal labels, beyond chance."""
        joined = self._edges[labels[self.neighbours.indices] == labels[:, None]].sum()
        share = float(joined / (self._edges.sum() + _TINY))
        return beyond_chance(share, typical_class_size(labels) / len(labels))

    def contradicts(self, prior: Prior) -> bool:
        """A wrong prior both splits groups of like images and overrules the model's answers."""
        free, held = (self.labels(each).argmax(1) for each in (None, prior))
        split = self.neighbours.kappa(free) - self.neighbours.kappa(held)
        answers = self._source.argmax(1)
        overruled = float((free == answers).float().mean() - (held == answers).float().mean())
        return min(split, overruled) > TIE_MARGIN

    def smoothed(self) -> Tensor:
        """The source model's probabilities, evened out among neighbours and sharpened."""
        return normalize(self._spread(self._source, SMOOTHING_WEIGHT) ** SHARPNESS, p=1)

    def labels(self, prior: Prior | None = None, reading: str = USUAL_READING) -> Tensor:
        each = [self._under(READINGS[name], prior) for name in reading.split("+")]
        return torch.stack(each).mean(0)

    def endorsed(self, labels: Tensor) -> Tensor:
        """A large group keeps its name unless the model, averaged over it, clearly prefers another.

        Then it is smoothed: a rare class's centroid may have taken a variety of a common class.
        """
        names, classes = labels.argmax(1), labels.shape[1]
        votes = self._source.new_zeros(classes, classes).index_add_(0, names, self._source)
        sizes = names.bincount(minlength=classes)
        outvoted = votes.amax(1) - votes.diagonal() > TIE_MARGIN * sizes
        disowned = outvoted & (sizes > TIE_MARGIN * len(names))
        return torch.where(disowned[names, None], self.smoothed(), labels)

    def _under(self, reading: Reading, prior: Prior | None) -> Tensor:
        bias, broad = reading
        opinion = normalize(self._source / (self._source.mean(0) + _TINY) ** bias, p=1)
        firmness = BREADTH if broad else 1
        opinion = self._spread(opinion, READING_WEIGHT / firmness, firmness * STEPS)
        labels, source_weight = normalize(opinion**SHARPNESS, p=1), 0.0
        for round_index in range(STEPS):
            others = (labels.sum(0) - labels).clamp(min=0)
            scores = CONCENTRATION * self._cosines(labels) + firmness * (opinion + _TINY).log()
            scores += others.log1p() + source_weight * self._source
            labels = self._spread(_balanced(scores, prior), 1.0)
            if round_index == 0:
                source_weight = self._source_weight(labels)
        return labels

    def _spread(self, start: Tensor, own_weight: float, steps: int = STEPS) -> Tensor:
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
        smallness = min(1, LARGE_CLASS / typical_class_size(labels.argmax(1)))
        return min((odds / 2) ** 2, MOST_SOURCE_WEIGHT) * smallness**2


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
