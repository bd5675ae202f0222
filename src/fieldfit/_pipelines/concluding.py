"""From an attempt to a run's result: which model it returns, and with what confidences."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor

from fieldfit._assess.abstention import blank_features, flattened, no_class_offset, with_energy
from fieldfit._assess.verdict import (
    BETTER,
    UNCLEAR,
    Assessment,
    Comparison,
    LabelFindings,
    Predicted,
    Verdict,
)
from fieldfit._engine.history import History
from fieldfit._models.linear_head import has_linear_head, with_folded_temperature
from fieldfit._models.model import readout_of, with_readout
from fieldfit._pipelines.continuing import Continuation
from fieldfit._pipelines.planning import Plan
from fieldfit._runs.history import AdaptationHistory
from fieldfit._runs.summary import Guided
from fieldfit._teacher.ood import Unknown

_KEPT = "The original model was kept as the result, with its {} unchanged."
_KEPT_BUT_UNSURE = (
    "The original model was kept as the result, and only made unsure of the images of no class."
)
_RESCALED = (
    "The adapted model takes frames at {:g} times their size. fieldfit resizes them. Any other "
    "program that runs the model must do so too."
)


@dataclass(frozen=True)
class Attempt:
    """What a task's pipeline made. `groups` holds suspects of having no class that look alike."""

    run: Comparison
    found: Assessment
    history: History
    choices: dict[str, Any]
    to_label: list[int]
    groups: list[list[int]] = field(default_factory=list)
    estimate: dict[str, Any] | None = None
    next_steps: list[dict[str, Any]] = field(default_factory=list)
    guided: Guided | None = None


@dataclass(frozen=True)
class Result:
    """`after` is the model that the run returns."""

    before: Predicted
    after: Predicted
    verdict: Verdict
    choices: dict[str, Any]
    to_label: list[str]
    on_labels: LabelFindings | None
    unknown: Unknown | None
    groups: list[list[int]]
    lessons: AdaptationHistory
    blank: Sequence[int]


def keeps_source(plan: Plan, found: Assessment) -> bool:
    return plan.recipe.guarded and bool(found.refusal)


def conclude(plan: Plan, attempt: Attempt, continuation: Continuation) -> Result:
    run, found, choices = attempt.run, attempt.found, dict(attempt.choices)
    kept = keeps_source(plan, found)
    after, verdict, accuracy = run.after, found.verdict, found.accuracy
    calibrates = plan.settings.calibrate and not (kept and continuation.keeps_calibration)
    unknown = run.unknown if plan.is_auto and has_linear_head(after.model) else None
    if kept:
        # Evidence that is too weak to train on is too weak to change the weights for.
        unknown = unknown if calibrates and unknown and unknown.set_aside.any() else None
        calibrates &= bool(unknown or plan.options.calibrate or attempt.estimate)
        unchanged = "labels" if calibrates else "weights"
        reason = _KEPT_BUT_UNSURE if unknown else _KEPT.format(unchanged)
        after, accuracy = run.before, found.source_accuracy
        verdict = replace(verdict, verdict=UNCLEAR, reasons=[reason, *found.refusal])
    has_head = run.unknown is not None and has_linear_head(after.model)
    blanks = (
        blank_features(after.model, plan.target.cache.contrasts, run.blank) if has_head else None
    )
    if unknown and blanks is not None:  # a mere suspect mostly has a class, which could change
        after = flattened(after, unknown.believed * unknown.set_aside, blanks)
    if not plan.is_auto and accuracy is not None and found.most_accuracy is not None:
        # Its confidence is a second estimate, and moves only as far as the teacher rules it out.
        accuracy = min(max(after.mean_confidence(run.ordinary), accuracy), found.most_accuracy)
    if calibrates:
        after = _calibrated(
            after, _with_history(run, accuracy, verdict, continuation), run.ordinary
        )
    lessons = continuation.earlier + (
        AdaptationHistory(taught=continuation.now.taught) if kept else continuation.now
    )
    if run.unknown is not None and blanks is not None:
        if calibrates and unknown:
            after = with_energy(after, unknown.believed, blanks)
        if not readout_of(after.model).energy:
            lessons = replace(
                lessons, no_class=no_class_offset(after, run.unknown.believed, blanks)
            )

    reasons, warnings = list(verdict.reasons), list(verdict.warnings)
    if plan.recipe.guarded:
        choices["kept_source"] = kept
    if run.unknown is not None:
        warnings += _of_unknown(run.unknown, run.blank)
    if (scale := after.model.preprocessing.scale) != run.before.model.preprocessing.scale:
        choices["scale"] = scale
        warnings.append(_RESCALED.format(scale))
    if continuation.share < 1:
        choices["share_of_update"] = continuation.share
    if continuation.reason and not kept:
        reasons.append(continuation.reason)
    return Result(
        run.before,
        after,
        Verdict(verdict.verdict, reasons, warnings),
        choices,
        [plan.target.cache.names[index] for index in attempt.to_label],
        found.on_labels,
        run.unknown,
        attempt.groups,
        lessons,
        run.blank,
    )


def _with_history(
    run: Comparison, accuracy: float | None, verdict: Verdict, continuation: Continuation
) -> float | None:
    """A confidence that came from labels outlasts a run without. After drift, it is a ceiling."""
    if not (
        continuation.keeps_calibration
        or (continuation.follows_labels and verdict.verdict != BETTER)
    ):
        return accuracy
    earlier = run.before.mean_confidence(run.ordinary)
    return earlier if continuation.keeps_calibration or accuracy is None else min(accuracy, earlier)


def _calibrated(side: Predicted, accuracy: float | None, rows: Tensor) -> Predicted:
    """The temperature goes into the head where that can hold it, so that any library serves it."""
    side = side._replace(model=with_readout(side.model, side.calibrated(accuracy, rows)))
    if (folded := with_folded_temperature(side.model)) is None:
        return side
    logits = side.outputs.logits / readout_of(side.model).temperature
    return Predicted(folded, side.outputs._replace(logits=logits))


def _of_unknown(unknown: Unknown, blank: Sequence[int]) -> list[str]:
    blanks, total = int((unknown.score[list(blank)] > 0.5).sum()), len(unknown.score)
    if not (aside := int(unknown.set_aside.sum())):
        taught = f"{blanks} of the {total} images are blank, and this method treats them as others."
        return [taught] * bool(blanks)
    kinds = [f"{blanks} are blank"] * bool(blanks)
    kinds += [f"{aside - blanks} seem to show none of the classes"] * (aside > blanks)
    return [
        f"Of the {total} images, {' and '.join(kinds)}. They count neither as images to learn the "
        "classes from nor in the verdict. The report shows them. If some do have a class, label "
        "those in label.html."
    ]
