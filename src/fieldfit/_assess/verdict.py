"""Whether adaptation helped, judged without labels, and when a guarded run keeps its source."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fieldfit._assess.confidence import calibrated_readout
from fieldfit._assess.shares import collapsed, share_warnings
from fieldfit._core.contracts import KnownLabels, Labeller, Outputs
from fieldfit._methods.auto.constants import LEAST_LOSS
from fieldfit._methods.auto.evidence import Evidence, HeldOutTest
from fieldfit._methods.auto.strangers import Strangers
from fieldfit._models.model import Model, Readout, readout_of
from fieldfit._priors import Prior

BETTER, WORSE, UNCLEAR = "better", "worse", "unclear"
_KEPT = "The source model was kept as the result"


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

    def calibrated(self, accuracy: float | None, rows: Tensor | None = None) -> Readout:
        """The read-out whose mean confidence on `rows` is `accuracy`, or else the model's own."""
        logits = self.outputs.logits if rows is None else self.outputs.logits[rows]
        return readout_of(self.model) if accuracy is None else calibrated_readout(logits, accuracy)


@dataclass(frozen=True)
class Comparison:
    """The source model `before` and the adapted model `after`, with what the run was told."""

    before: Predicted
    after: Predicted
    prior: Prior | None
    labeller: Labeller | None
    known: KnownLabels | None = None
    strangers: Strangers | None = None

    @cached_property
    def ordinary(self) -> Tensor:
        """The rows that are judged: all but the strangers, unless that leaves none."""
        if self.strangers is None or self.strangers.set_aside.all():
            return torch.ones(len(self.after.labels), dtype=torch.bool)
        return ~self.strangers.set_aside

    @cached_property
    def changed(self) -> float:
        return float((self.before.labels != self.after.labels)[self.ordinary].double().mean())

    @property
    def counts(self) -> tuple[np.ndarray, np.ndarray]:
        sides, classes = (self.before, self.after), len(self.after.model.classes)
        before, after = (
            side.labels[self.ordinary].bincount(minlength=classes).numpy() for side in sides
        )
        return before, after

    @property
    def certainty(self) -> float | None:
        """Any labeller, a user's too, may set this and `prior_used` in its `choices`."""
        return self.labeller.choices().get("certainty") if self.labeller else None

    @property
    def prior_used(self) -> bool | None:
        return self.labeller.choices().get("prior_used") if self.labeller else None


class Consistency(NamedTuple):
    """A task's measure of how consistent the predictions are."""

    what: str
    before: float
    after: float
    shows_harm: bool = True


class LabelFindings(NamedTuple):
    """From leaving out each of the user's labels. `doubted` holds (index, likelier class)."""

    test: HeldOutTest
    doubted: list[tuple[int, int]]


@dataclass(frozen=True)
class Assessment:
    """What a task found out about a run. `refusal` holds any reasons to keep the source model."""

    verdict: Verdict
    readout: Readout
    source_readout: Readout
    shifted: bool
    evidence: Evidence | None = None
    held_out: HeldOutTest | None = None
    refusal: Sequence[str] = ()
    on_labels: LabelFindings | None = None


def judge(run: Comparison, consistency: Consistency | None, doubt: str | None) -> Verdict:
    """`doubt` is what speaks against `better`, in words for the user."""
    warnings = share_warnings(*run.counts, run.after.model.classes, run.prior, run.prior_used)
    if not run.changed or consistency is None:
        reasons = [] if run.changed else ["Adaptation changed no label."]
        return Verdict(UNCLEAR, reasons + ([doubt] if doubt else []), warnings)
    what, before, after, shows_harm = consistency
    if collapsed(*run.counts, run.prior):
        verdict, reason = WORSE, "The predictions have collapsed onto few classes."
    elif shows_harm and after - before <= -LEAST_LOSS:
        verdict, reason = WORSE, "The changes made the labels less consistent."
    elif doubt:
        verdict, reason = UNCLEAR, doubt
    else:
        verdict, reason = BETTER, "The changes made the labels clearly more consistent."
    share = f"About {run.changed:.0%}" if run.changed >= 0.01 else "Under 1%"
    facts = f"{share} of the labels changed. {what}: {before:.1%} before, {after:.1%} after."
    return Verdict(verdict, [facts, reason], warnings)


def keeping_source(found: Assessment, abstains: bool = False) -> Verdict | None:
    """The verdict on a run that should return its source model, and None for any other.

    One that `abstains` has a new offset in its head, which makes it unsure of strangers.
    """
    verdict = found.verdict
    kept = f"{_KEPT}, with its {'labels' if abstains else 'weights'} unchanged"
    if found.refusal:
        return replace(verdict, verdict=UNCLEAR, reasons=[f"{kept}.", *found.refusal])
    if verdict.verdict == WORSE:
        why = "seemed to do harm"
    elif found.held_out is not None and found.held_out.failed:
        why = "did harm on images that were held out of training"
    elif not found.shifted and verdict.verdict != BETTER:
        why = "showed no clear gain"  # without a shift, there is little to gain and some to lose
    else:
        return None
    kept = f"{kept}, since adapting it {why}. The points below describe that attempt."
    return replace(verdict, verdict=UNCLEAR, reasons=[kept, *verdict.reasons])
