"""What is known about how common each class is, and labels that respect it. No torch."""

from fieldfit._core.prior import Prior, distance_to_prior
from fieldfit._priors.reading import PriorSource, read_prior
from fieldfit._priors.rectifier import Rectified, rectify_labels

__all__ = ["Prior", "PriorSource", "Rectified", "distance_to_prior", "read_prior", "rectify_labels"]
