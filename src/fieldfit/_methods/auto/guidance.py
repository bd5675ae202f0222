"""What a guide adds: more features, the classes' names, and centroids of source images."""

import math

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn.functional import normalize

from fieldfit._methods.auto.consensus import Consensus
from fieldfit._methods.auto.constants import CONCENTRATION, GUIDE_ODDS, LEAST_GAIN, SHARPNESS
from fieldfit._methods.auto.neighbours import centred_unit, cohen_kappa


def guide_trust(guide: Tensor, own: Tensor, probabilities: Tensor) -> float:
    """The guide's weight: higher where its features give fewer neighbours different labels."""

    def disagreement(features: Tensor) -> float:
        consensus = Consensus(centred_unit(features), probabilities)
        return 1 + 1 / len(probabilities) - consensus.neighbours.kappa(consensus.labels().argmax(1))

    odds = GUIDE_ODDS * (disagreement(own) / disagreement(guide)) ** SHARPNESS
    return odds / (1 + odds) if odds >= 1 / GUIDE_ODDS else 0.0


def joint_space(own: Tensor, guide: Tensor | None, trust: float) -> Tensor:
    """Unit features, whose cosines are the weighted mean of the model's and the guide's."""
    if guide is None or not trust:
        return centred_unit(own)
    parts = math.sqrt(1 - trust) * centred_unit(own), math.sqrt(trust) * centred_unit(guide)
    return torch.cat(parts, dim=1)


def with_source_centroids(
    probabilities: Tensor, target: Tensor, examples: Tensor, labels: Tensor
) -> Tensor:
    """The model's probabilities, times those of each class's centroid in the guide's features.

    Features are centred on the source: the target's own mean moves with its class shares.
    """
    counts = labels.bincount(minlength=probabilities.shape[1])
    known = counts > 0
    sums = torch.zeros(len(counts), examples.shape[1]).index_add_(0, labels, examples)
    means = sums[known] / counts[known, None]
    centre = means.mean(0)
    cosines = normalize(target - centre) @ normalize(means - centre).T
    # True labels make these centroids twice as concentrated as those of the consensus.
    scores = probabilities[:, known].double() * (2 * CONCENTRATION * cosines.double()).softmax(1)
    # A class without examples keeps its probability.
    combined = probabilities.clone()
    share = probabilities[:, known].sum(1, keepdim=True)
    combined[:, known] = share * normalize(scores, p=1, eps=1e-300).float()
    return combined


def name_alignment(features: Tensor, class_vectors: Tensor, shares: Tensor) -> float:
    """How far the images spread along the differences between the names, in times of chance.

    Names that say nothing point in arbitrary directions, and give about 1. Each name counts by its
    class's share, so that those of absent classes do not.
    """
    images, names = normalize(features), class_vectors - shares @ class_vectors
    images = images - images.mean(0)
    spread = (images @ names.T).square().mean(0) @ shares
    chance = images.square().mean() * (names.square().sum(1) @ shares)
    return float((spread / chance.clamp(min=1e-20)).sqrt())


def name_logits(features: Tensor, class_vectors: Tensor) -> Tensor:
    """Some names suit all images better than others, but their classes may also be commoner.

    So half of each name's mean is taken off, as the consensus does with the model's shares.
    """
    logits = normalize(features) @ class_vectors.T
    return logits - logits.mean(0) / 2


def with_names(probabilities: Tensor, logits: Tensor) -> Tensor:
    """The product of the two opinions."""
    return (probabilities.clamp(min=1e-30).log() + logits).softmax(1)


def names_contradict(named: Tensor, predicted: Tensor) -> bool:
    """Whether the two opinions would agree far better if the names went to other classes."""
    used, numbered = torch.stack([named, predicted]).unique(return_inverse=True)
    count = len(used)
    table = (numbered[0] * count + numbered[1]).bincount(minlength=count**2).view(count, count)
    renamed = used[linear_sum_assignment(table.numpy(), maximize=True)[1]][numbered[0]]
    return cohen_kappa(renamed, predicted) - cohen_kappa(named, predicted) > LEAST_GAIN
