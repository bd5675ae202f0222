"""Classes that the model lacks, found from their labels and the images without one.

A regression takes all other images as counter-examples. Its scores, over their mean on the labelled
images, are then the chances of the class (Elkan and Noto, 2008). Likely members then join.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from fieldfit._core.ridge import Ridge, with_intercept
from fieldfit._teacher.constants import OOD_SLOPE, ROUNDS


def are_new(source: Tensor, labels: Tensor) -> Tensor:
    """The `source` model gives a class that it lacks a probability of 0."""
    return source.sum(0)[labels] == 0


@dataclass(frozen=True)
class NewClasses:
    """`left_out` has the scores of the images that it was fitted to."""

    classes: Tensor
    coefficients: Tensor
    left_out: Tensor

    @classmethod
    def of(cls, features: Tensor, source: Tensor, places: Tensor, labels: Tensor) -> "NewClasses":
        """It has none if most `labels` are of other classes, which are better counter-examples."""
        new = are_new(source, labels)
        classes = labels[new & (2 * new.sum() >= len(labels))].unique()
        given, inputs = (labels[:, None] == classes).float(), with_intercept(features)
        scores = torch.zeros(len(inputs), len(classes)).index_copy(0, places, given)
        coefficients = torch.zeros(inputs.shape[1], len(classes))
        if len(classes):
            ridge = Ridge.of(inputs, scores)
            for _ in range(ROUNDS):
                members = (scores > 0.5).float()
                coefficients, scores = ridge.coefficients(members), ridge.left_out(members)
                # A single example has no others to be predicted from.
                own = (inputs[places] @ coefficients).where(given.sum(0) == 1, scores[places])
                low, high = _mean(scores, 1 - members), _mean(own, given)
                coefficients[-1] -= low
                span = (high - low).where(high > low, torch.inf)
                coefficients, scores = coefficients / span, (scores - low) / span
                scores[places] = given
        return cls(classes, coefficients, scores)

    def __call__(self, opinion: Tensor, features: Tensor | None = None) -> Tensor:
        """The opinion with room for them. Without `features`, that of its own images."""
        scores = self.left_out if features is None else with_intercept(features) @ self.coefficients
        odds = OOD_SLOPE * (2 * scores - 1)
        shares = torch.cat([torch.zeros(len(odds), 1), odds], 1).softmax(1)
        return (shares[:, :1] * opinion).index_copy(1, self.classes, shares[:, 1:])


def _mean(scores: Tensor, weights: Tensor) -> Tensor:
    return (scores * weights).sum(0) / weights.sum(0).clamp(min=1)
