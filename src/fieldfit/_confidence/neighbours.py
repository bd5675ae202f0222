"""Which images look alike, and whether they share a label."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

_MOST_NEIGHBOURS, _FEWEST_NEIGHBOURS = 10, 2
_ROWS_AT_ONCE = 256


class Neighbours(NamedTuple):
    """For each image, its nearest others and their cosines, the nearest first."""

    cosines: Tensor
    indices: Tensor

    def agreement(self, labels: Tensor) -> float:
        """The share of neighbours that have their image's label."""
        return float((labels[self.indices] == labels[:, None]).float().mean())

    def kappa(self, labels: Tensor) -> float:
        """That share beyond chance, so that giving all images one label earns nothing."""
        chance = typical_class_size(labels) / len(labels)
        return (self.agreement(labels) - chance) / (1 - chance) if chance < 1 else 0.0


def directions(features: Tensor) -> Tensor:
    return normalize(features - features.mean(0))


def typical_class_size(labels: Tensor) -> float:
    """The size of a random image's class."""
    return float(labels.bincount().double().square().sum() / len(labels))


def neighbourhood_size(labels: Tensor) -> int:
    """Half of a typical class, so that few images do not reach into other classes."""
    size = min(max(round(typical_class_size(labels) / 2), _FEWEST_NEIGHBOURS), _MOST_NEIGHBOURS)
    return min(size, len(labels) - 1)


def nearest(unit_features: Tensor, count: int) -> Neighbours:
    found = []
    for start in range(0, len(unit_features), _ROWS_AT_ONCE):
        cosines = unit_features[start : start + _ROWS_AT_ONCE] @ unit_features.T
        cosines.diagonal(start).fill_(-torch.inf)
        found.append(cosines.topk(count))
    return Neighbours(*(torch.cat(column) for column in zip(*found, strict=True)))
