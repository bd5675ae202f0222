"""A run's two models, and what was found out about them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fieldfit._assess.confidence import calibrated_readout, top_class
from fieldfit._core.contracts import Outputs
from fieldfit._models.linear_head import head_logits
from fieldfit._models.model import Model, Readout, readout_of
from fieldfit._priors import Prior
from fieldfit._teacher.ood import Unknown
from fieldfit._teacher.sign_test import SignTest

BETTER, WORSE, UNCLEAR = "better", "worse", "unclear"


@dataclass(frozen=True)
class Verdict:
    verdict: str
    reasons: list[str]
    warnings: list[str]


class Predicted(NamedTuple):
    """A model, and its outputs on the target."""

    model: Model
    outputs: Outputs

    @property
    def labels(self) -> Tensor:
        return self.outputs.logits.argmax(1)

    @property
    def features(self) -> Tensor:
        """Only a classifier has them."""
        assert self.outputs.features is not None
        return self.outputs.features

    def through_head_of(self, model: Model) -> "Predicted":
        """The outputs of a `model` that differs only in its linear head, without a pass."""
        return Predicted(model, Outputs(head_logits(model, self.features), self.features))

    def mean_confidence(self, rows: Tensor) -> float:
        return float(top_class(self.outputs.logits[rows], readout_of(self.model)).confidence.mean())

    def calibrated(self, accuracy: float | None, rows: Tensor | None = None) -> Readout:
        """The read-out whose mean confidence on `rows` is `accuracy`, or else the model's own."""
        logits = self.outputs.logits if rows is None else self.outputs.logits[rows]
        return readout_of(self.model) if accuracy is None else calibrated_readout(logits, accuracy)


@dataclass(frozen=True)
class Comparison:
    """The source model `before` and the adapted model `after`, with what the run was told.

    `prior_used` is the finding of a method that has tested the prior against the images.
    """

    before: Predicted
    after: Predicted
    prior: Prior | None = None
    prior_used: bool | None = None
    unknown: Unknown | None = None
    blank: Sequence[int] = ()

    @cached_property
    def ordinary(self) -> Tensor:
        """The rows that are judged."""
        if self.unknown is None:
            return torch.ones(len(self.after.labels), dtype=torch.bool)
        return self.unknown.ordinary

    @cached_property
    def changed(self) -> float:
        return float((self.before.labels != self.after.labels)[self.ordinary].double().mean())

    @property
    def change_in_words(self) -> str:
        share = f"About {self.changed:.0%}" if self.changed >= 0.01 else "Under 1%"
        return f"{share} of the labels changed." if self.changed else "Adaptation changed no label."

    @property
    def counts(self) -> tuple[np.ndarray, np.ndarray]:
        sides, classes = (self.before, self.after), len(self.after.model.classes)
        before, after = (
            side.labels[self.ordinary].bincount(minlength=classes).numpy() for side in sides
        )
        return before, after


class LabelFindings(NamedTuple):
    """From leaving out each of the user's labels. `doubted` holds (index, likelier class)."""

    test: SignTest
    doubted: list[tuple[int, int]]


@dataclass(frozen=True)
class Assessment:
    """What a run found out about its two models.

    The accuracies are estimates, or None where there is none. `refusal` holds any reasons for a
    guarded method to return its source model. Without labels, the accuracy could be anything from
    its estimate up to `most_accuracy`.
    """

    verdict: Verdict
    accuracy: float | None
    source_accuracy: float | None
    refusal: Sequence[str] = ()
    on_labels: LabelFindings | None = None
    most_accuracy: float | None = None
