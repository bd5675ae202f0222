"""Ridge regression, with each row also predicted from the others alone."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import pad


def with_intercept(features: Tensor) -> Tensor:
    return pad(features, (0, 1), value=1.0)


@dataclass(frozen=True)
class Ridge:
    """The singular value decomposition of the inputs serves any penalty and any targets."""

    left: Tensor
    values: Tensor
    right: Tensor
    penalty: float = 1.0

    @classmethod
    def of(cls, inputs: Tensor, targets: Tensor) -> "Ridge":
        """With the penalty, a power of 2 up to the number of rows, that predicts `targets` best."""
        ridge = cls(*torch.linalg.svd(inputs, full_matrices=False))
        tried = (replace(ridge, penalty=2.0**power) for power in range(len(inputs).bit_length()))
        return min(tried, key=lambda each: float((each.left_out(targets) - targets).square().sum()))

    def coefficients(self, targets: Tensor) -> Tensor:
        gains = self.values / (self.values.square() + self.penalty)
        return self.right.T @ (gains[:, None] * (self.left.T @ targets))

    def left_out(self, targets: Tensor) -> Tensor:
        kept = (self.values.square() / (self.values.square() + self.penalty))[:, None]
        fitted, leverage = self.left @ (kept * (self.left.T @ targets)), self.left.square() @ kept
        return (fitted - leverage * targets) / (1 - leverage)
