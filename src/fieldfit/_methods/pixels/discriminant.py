"""Linear discriminant analysis of a guide's patch features, from sums that grow frame by frame.

All classes are taken as equally likely, so a thin or rare one is not outvoted.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, interpolate

_TINY = 1e-6


@dataclass(frozen=True)
class Moments:
    """Each class's count of patches and sum of features, and the sum of all outer products."""

    counts: Tensor
    sums: Tensor
    products: Tensor

    @classmethod
    def of(cls, patches: Tensor, labels: Tensor, classes: int) -> "Moments":
        """A patch counts for each class by its share of that class's pixels in the map `labels`."""
        members = (labels == torch.arange(classes)[:, None, None]).float()
        shares = adaptive_avg_pool2d(members, (patches.shape[1], patches.shape[2])).flatten(1)
        rows = patches.flatten(1)
        totals = shares.sum(1), shares @ rows.T, (rows * shares.sum(0)) @ rows.T
        return cls(*(total.double() for total in totals))

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(
            self.counts + other.counts, self.sums + other.sums, self.products + other.products
        )

    def __sub__(self, other: "Moments") -> "Moments":
        return self + Moments(-other.counts, -other.sums, -other.products)

    @property
    def means(self) -> Tensor:
        """A class without patches has the mean of all."""
        overall = self.sums.sum(0) / self.counts.sum().clamp(min=_TINY)
        return (self.sums + _TINY * overall) / (self.counts[:, None] + _TINY)

    @property
    def covariance(self) -> Tensor:
        """Within the classes."""
        return (self.products - self.sums.T @ self.means) / self.counts.sum().clamp(min=_TINY)

    def thinned(self, count: float) -> "Moments":
        """The same means and covariance, as if each class had `count` patches."""
        counts, means = torch.full_like(self.counts, count), self.means
        products = counts.sum() * self.covariance + count * means.T @ means
        return Moments(counts, count * means, products)


class Discriminant:
    """`shrinkage` is added to each variance, as a multiple of their mean."""

    def __init__(self, moments: Moments, shrinkage: float) -> None:
        covariance, self._centre = moments.covariance, moments.means.mean(0)
        means = moments.means - self._centre
        ridge = shrinkage * covariance.diag().mean().clamp(min=_TINY)
        self._weights = torch.linalg.solve(covariance + ridge * torch.eye(len(covariance)), means.T)
        self._biases = -(self._weights * means.T).sum(0) / 2

    def logits(self, patches: Tensor, size: tuple[int, ...]) -> Tensor:
        """As classes × `size`."""
        logits = (patches.permute(1, 2, 0) - self._centre) @ self._weights + self._biases
        return interpolate(logits.permute(2, 0, 1)[None].float(), size, mode="bilinear")[0]
