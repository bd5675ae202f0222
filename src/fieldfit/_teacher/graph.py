"""Duplicates and nearest neighbours in feature space, and how well labels follow them."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize

from fieldfit._teacher.constants import (
    COPY_COSINE,
    FITTED_IMAGES,
    FITTED_PER_CLASS,
    NEIGHBOURS,
    STEPS,
)

ROWS_AT_ONCE = 256  # it bounds memory, and changes no result


def most_fitted(classes: int) -> int:
    return max(FITTED_IMAGES, FITTED_PER_CLASS * classes)


def find_originals(features: Tensor, probabilities: Tensor, scenes: Tensor | None = None) -> Tensor:
    """For each image, the first one that it is a near copy of, or else itself.

    Frames of one of the `scenes` are copies too, but never images that the model gives different
    classes. To keep time linear, only those that the teacher is fitted to can be originals.
    """
    # Many copies pull the mean onto themselves, and seen from there their noise looks large.
    weights = normalize((features - features.mean(0)).square().sum(1), p=1, dim=0)
    unit, labels = normalize(features - weights @ features), probabilities.argmax(1)
    found, most = [], most_fitted(probabilities.shape[1])
    for rows in torch.arange(len(features)).split(ROWS_AT_ONCE):
        earlier = slice(min(int(rows[-1]) + 1, most))
        # By distance, so that images which all equal their mean are copies too.
        close = torch.cdist(unit[rows], unit[earlier]).square() <= 2 * (1 - COPY_COSINE)
        if scenes is not None:
            close |= scenes[rows, None] == scenes[earlier]
        close &= labels[rows, None] == labels[earlier]
        found.append(close.byte().argmax(1).where(close.any(1), rows))
    first = torch.cat(found)
    while not first[first].equal(first):  # a copy of a copy
        first = first[first]
    return first


@dataclass(frozen=True)
class Links:
    """From some images to their nearest ones in a graph. A weight is a squared cosine."""

    indices: Tensor
    weights: Tensor

    def total(self, values: Tensor) -> Tensor:
        return embedding_bag(self.indices, values, mode="sum", per_sample_weights=self.weights)

    def mean(self, values: Tensor, own: Tensor, own_weight: float = 1) -> Tensor:
        """Of the neighbours' rows of `values`, and each image's `own` row."""
        return (self.total(values) + own_weight * own) / (self.weights.sum(1)[:, None] + own_weight)

    def propagated(self, start: Tensor, breadth: int = 1) -> Tensor:
        """Label propagation (Zhu and Ghahramani, 2002), for links within one set of images."""
        rows = start
        for _ in range(breadth * STEPS):
            rows = self.mean(rows, start, 1 / breadth)
        return rows


@dataclass(frozen=True)
class Graph:
    """Each row of unit `features` is linked to its `count` nearest others."""

    features: Tensor
    count: int

    @classmethod
    def of(cls, features: Tensor, labels: Tensor) -> "Graph":
        """With at most half of a typical class, so that few images do not reach into others."""
        typical = chance_agreement(labels, labels) * len(labels)
        return cls(features, min(max(round(typical / 2), 2), NEIGHBOURS, max(len(labels) - 1, 1)))

    @cached_property
    def links(self) -> Links:
        return self._nearest(self.features, but_itself=True)

    @cached_property
    def mutual(self) -> Links:
        """Only the links that go both ways, which seldom cross a gap."""
        indices, own = self.links.indices, torch.arange(len(self.features))
        return Links(indices, self.links.weights * (indices[indices] == own[:, None, None]).any(2))

    def links_from(self, features: Tensor) -> Links:
        """For images that are not in the graph."""
        return self._nearest(features, but_itself=False)

    def _nearest(self, features: Tensor, but_itself: bool) -> Links:
        found = []
        for start in range(0, len(features), ROWS_AT_ONCE):
            cosines = features[start : start + ROWS_AT_ONCE] @ self.features.T
            if but_itself:
                cosines.diagonal(start).fill_(-torch.inf)
            found.append(cosines.topk(self.count))
        cosines, indices = (torch.cat(column) for column in zip(*found, strict=True))
        return Links(indices, cosines.clamp(min=0).square())

    def separation(self, labels: Tensor) -> float:
        """The weight of the mutual links that join equal labels, beyond chance."""
        indices, weights = self.mutual.indices, normalize(self.mutual.weights.flatten(), p=1, dim=0)
        joined = weights[(labels[indices] == labels[:, None]).flatten()].sum()
        return beyond_chance(float(joined), chance_agreement(labels, labels))


def top_share(labels: Tensor) -> float:
    return int(labels.bincount().max()) / len(labels)


def chance_agreement(one: Tensor, other: Tensor) -> float:
    classes = int(max(one.max(), other.max())) + 1
    counts = [labels.bincount(minlength=classes).double() for labels in (one, other)]
    return float(counts[0] @ counts[1]) / len(one) ** 2


def cohen_kappa(one: Tensor, other: Tensor) -> float:
    return beyond_chance(float((one == other).double().mean()), chance_agreement(one, other))


def beyond_chance(agreement: float, chance: float) -> float:
    """So that giving all images one label earns nothing."""
    return (agreement - chance) / (1 - chance) if chance < 1 else 0.0
