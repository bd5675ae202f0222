"""Nearest neighbours and duplicates in feature space, and how well labels agree."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fieldfit._methods.auto.constants import BLOCK, COPY_COSINE, MOST_NEIGHBOURS

_ROWS_AT_ONCE = 256


class Neighbours(NamedTuple):
    """For each image, its nearest others and their cosines, the nearest first."""

    cosines: Tensor
    indices: Tensor

    def agreement(self, labels: Tensor) -> float:
        """The share of neighbours that have their image's label."""
        return float((labels[self.indices] == labels[:, None]).float().mean())

    def kappa(self, labels: Tensor) -> float:
        return beyond_chance(self.agreement(labels), typical_class_size(labels) / len(labels))


def centred_unit(features: Tensor) -> Tensor:
    return normalize(features - features.mean(0))


def typical_class_size(labels: Tensor) -> float:
    """The size of a random image's class."""
    return float(labels.bincount().double().square().sum() / len(labels))


def neighbourhood_size(labels: Tensor) -> int:
    """Half of a typical class, so that few images do not reach into other classes."""
    return min(max(round(typical_class_size(labels) / 2), 2), MOST_NEIGHBOURS, len(labels) - 1)


def originals(features: Tensor) -> Tensor:
    """For each image, the first one that it is a near copy of, or else itself."""
    # Many copies pull the mean onto themselves, and seen from there their noise looks large.
    weights = normalize((features - features.mean(0)).square().sum(1), p=1, dim=0)
    unit_features, found = normalize(features - weights @ features), []
    for rows in torch.arange(len(features)).split(_ROWS_AT_ONCE):
        earlier = unit_features[: rows[-1] + 1]
        # By distance, so that images which all equal their mean are copies too.
        close = torch.cdist(unit_features[rows], earlier).square() <= 2 * (1 - COPY_COSINE)
        found.append(close.byte().argmax(1))
    first = torch.cat(found)
    while not first[first].equal(first):  # a copy of a copy
        first = first[first]
    return first


def nearest(unit_features: Tensor, count: int) -> Neighbours:
    found = []
    for start in range(0, len(unit_features), _ROWS_AT_ONCE):
        cosines = unit_features[start : start + _ROWS_AT_ONCE] @ unit_features.T
        cosines.diagonal(start).fill_(-torch.inf)
        found.append(cosines.topk(count))
    return Neighbours(*(torch.cat(column) for column in zip(*found, strict=True)))


def cohen_kappa(one: Tensor, other: Tensor) -> float:
    classes = int(max(one.max(), other.max())) + 1
    counts = [labels.bincount(minlength=classes).double() for labels in (one, other)]
    chance = float(counts[0] @ counts[1]) / len(one) ** 2
    return beyond_chance(float((one == other).double().mean()), chance)


def beyond_chance(agreement: float, chance: float) -> float:
    """So that giving all images one label earns nothing."""
    return (agreement - chance) / (1 - chance) if chance < 1 else 0.0


def originals_in_blocks(features: Tensor, blocks: Sequence[Tensor] | None = None) -> Tensor:
    """As `originals`, in linear time: a duplicate is sought only within its block of indices."""
    blocks = blocks or torch.arange(len(features)).split(BLOCK)
    return torch.cat([block[originals(features[block])] for block in blocks])
