"""One space from two views of the images: the model's own features, and a guide's."""

import math

import torch
from torch import Tensor

from fieldfit._confidence.constants import GUIDE_ODDS, SHARPNESS
from fieldfit._confidence.neighbours import directions
from fieldfit._labellers.consensus import Consensus


def guide_trust(guide: Tensor, own: Tensor, opinion: Tensor) -> float:
    """Each view labels alone, and the one that leaves less disorder among neighbours leads."""

    def disorder(features: Tensor) -> float:
        consensus = Consensus(directions(features), opinion)
        return 1 + 1 / len(opinion) - consensus.neighbours.kappa(consensus.labels().argmax(1))

    odds = GUIDE_ODDS * (disorder(own) / disorder(guide)) ** SHARPNESS
    return odds / (1 + odds) if odds >= 1 / GUIDE_ODDS else 0.0


def joint_space(own: Tensor, guide: Tensor | None, trust: float) -> Tensor:
    """Unit features, whose cosines are the two views' weighted mean."""
    if guide is None or not trust:
        return directions(own)
    parts = math.sqrt(1 - trust) * directions(own), math.sqrt(trust) * directions(guide)
    return torch.cat(parts, dim=1)
