"""From a trained model to a run's result: its verdict, the guard, and the confidences."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from fieldfit._assess.abstention import abstaining, chance_of_no_class
from fieldfit._assess.confidence import top_class
from fieldfit._assess.verdict import (
    BETTER,
    UNCLEAR,
    Assessment,
    Comparison,
    LabelFindings,
    Predicted,
    Verdict,
    keeping_source,
)
from fieldfit._core.validation import dumped
from fieldfit._features.guide import TEXT_GUIDE
from fieldfit._methods.auto.constants import MANY_STRANGERS
from fieldfit._methods.auto.method import AutoLabeller
from fieldfit._methods.auto.strangers import Strangers, stranger_groups
from fieldfit._models.model import Readout, readout_of, with_readout
from fieldfit._models.temperature import with_folded_temperature
from fieldfit._pipelines.continuing import Months
from fieldfit._runs.lessons import Lessons
from fieldfit._tasks.base import Domain
from fieldfit._tasks.classification.unknown import run_space

_RESCALED = (
    "The adapted model takes frames at {:g} times their size. fieldfit resizes them. Any other "
    "program that runs the model must do so too."
)
_TRY_NAMES = (
    "If the classes' names say what they look like, a guide that reads them may do better: add "
    f"--guide {TEXT_GUIDE} (813 MB, and three times as slow)."
)


@dataclass(frozen=True)
class Result:
    """`groups` holds the indices of suspected strangers that look alike."""

    before: Predicted
    after: Predicted
    verdict: Verdict
    choices: dict[str, Any]
    to_label: list[str]
    on_labels: LabelFindings | None
    strangers: Strangers | None
    groups: list[list[int]]
    lessons: Lessons


def conclude(
    run: Comparison, target: Domain, guarded: bool, calibrates: bool, months: Months
) -> Result:
    strangers, groups, suspected = _strangers(run, target, months.earlier.labels > 0)
    run = replace(run, strangers=strangers)
    found, chosen = target.assess(run), target.to_label(run, groups)
    after, verdict, readout, kept = run.after, found.verdict, found.readout, None
    choices = _choices(run, found, months)
    if guarded:
        abstains = calibrates and suspected and not months.keeps_calibration
        choices["kept_source"] = (kept := keeping_source(found, abstains)) is not None
        if kept is not None:
            after, verdict, readout = run.before, kept, found.source_readout
    if months.keeps_calibration or (months.follows_labels and verdict.verdict != BETTER):
        readout = _as_sure_as_before(run, after, readout, or_less=not months.keeps_calibration)
    if calibrates and not (kept and months.keeps_calibration):
        after = after._replace(model=with_readout(after.model, readout))
        if strangers and isinstance(run.labeller, AutoLabeller) and (suspected or not kept):
            after = abstaining(after, strangers.believed, run.ordinary)
        if after.model.network is not run.before.model.network:
            after = _with_temperature_in_head(after)
    if strangers is not None:
        warnings = _of_strangers(strangers, target.cache.blank)
        verdict = replace(verdict, warnings=[*verdict.warnings, *warnings])
    if (scale := after.model.preprocessing.scale) != run.before.model.preprocessing.scale:
        choices["scale"] = scale
        verdict = replace(verdict, warnings=[*verdict.warnings, _RESCALED.format(scale)])
    if months.reason and not kept:
        verdict = replace(verdict, reasons=[*verdict.reasons, months.reason])
    if verdict.verdict == UNCLEAR and _names_may_help(run):
        verdict = replace(verdict, reasons=[*verdict.reasons, _TRY_NAMES])
    to_label = [target.cache.names[index] for index in chosen]
    lessons = months.earlier + (Lessons(taught=months.now.taught) if kept else months.now)
    return Result(
        run.before, after, verdict, choices, to_label, found.on_labels, strangers, groups, lessons
    )


def _strangers(
    run: Comparison, target: Domain, taught: bool
) -> tuple[Strangers | None, list[list[int]], bool]:
    """With their groups, and whether there are any to speak of. A `taught` model knows some."""
    if (strangers := target.strangers(run)) is None:
        return None, [], False
    if taught:
        unknown, believed = (each.maximum(chance_of_no_class(run.before)) for each in strangers[:2])
        strangers = strangers._replace(unknown=unknown, believed=believed)
    space, originals = run_space(run)
    groups = stranger_groups(space, strangers.unknown, originals, target.cache.blank)
    many = (strangers.believed > 0.5).double().mean() >= MANY_STRANGERS
    return strangers, groups, bool(many or strangers.set_aside.any())


def _choices(run: Comparison, found: Assessment, months: Months) -> dict[str, Any]:
    choices = run.labeller.choices() if run.labeller else {}
    if found.evidence is not None:
        choices["evidence"] = dumped(found.evidence)
    if found.held_out is not None:
        choices["held_out"] = found.held_out._asdict()
    if run.strangers is not None and isinstance(run.labeller, AutoLabeller):
        choices["set_aside"] = int(run.strangers.set_aside.sum())
    return choices | ({"share_of_update": months.share} if months.share < 1 else {})


def _as_sure_as_before(run: Comparison, side: Predicted, own: Readout, or_less: bool) -> Readout:
    """The read-out with the source model's mean confidence, or its `own` if that is less sure."""
    was, now = (
        float(top_class(each.outputs.logits[run.ordinary], readout).confidence.mean())
        for each, readout in ((run.before, readout_of(run.before.model)), (side, own))
    )
    return own if or_less and now <= was else side.calibrated(was, run.ordinary)


def _with_temperature_in_head(side: Predicted) -> Predicted:
    if (folded := with_folded_temperature(side.model)) is None:
        return side
    logits = side.outputs.logits / readout_of(side.model).temperature
    return Predicted(folded, side.outputs._replace(logits=logits))


def _names_may_help(run: Comparison) -> bool:
    if not isinstance(run.labeller, AutoLabeller) or run.labeller.state.name_alignment is not None:
        return False
    evidence = run.labeller.state.evidence
    worded = all(re.search(r"[^\W\d_]{2}", name) for name in run.after.model.classes)
    return worded and evidence is not None and not (evidence.too_few or evidence.one_class)


def _of_strangers(strangers: Strangers, blank: Sequence[int]) -> list[str]:
    blanks, total = int((strangers.unknown[list(blank)] > 0.5).sum()), len(strangers.unknown)
    if not (aside := int(strangers.set_aside.sum())):
        taught = f"{blanks} of the {total} images are blank, and this method treats them as others."
        return [taught] * bool(blanks)
    kinds = [f"{blanks} are blank"] * bool(blanks)
    kinds += [f"{aside - blanks} seem to show none of the classes"] * (aside > blanks)
    return [
        f"Of the {total} images, {' and '.join(kinds)}. They count neither as images to learn the "
        "classes from nor in the verdict. The report shows them. If some do have a class, label "
        "those in label.html."
    ]
