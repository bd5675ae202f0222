"""Choosing among a segmenter's candidates, and assessing the one that is returned."""

import copy
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, cast

from fieldfit._assess.frames import frames_estimate, miou
from fieldfit._assess.verdict import Assessment, Comparison, Predicted
from fieldfit._core.contracts import KnownLabels
from fieldfit._models.model import Model
from fieldfit._pipelines.concluding import Attempt, keeps_source
from fieldfit._pipelines.continuing import Continuation
from fieldfit._pipelines.planning import Plan
from fieldfit._pipelines.segmenters.candidates import REFRESHED, SOURCE, TRAINED, Trainer
from fieldfit._pipelines.training import moved_back
from fieldfit._tasks.segmentation.domain import FrameDomain
from fieldfit._tasks.segmentation.evidence import has_moved
from fieldfit._tasks.segmentation.mask_evidence import (
    LEAST_CHANGE,
    assess_with_masks,
    split_masks,
    unlike_the_frames,
)

FEWEST_FRAMES = 6
_TOO_FEW = (
    f"Without masks, it takes {FEWEST_FRAMES} frames to adapt. Add frames, or draw the masks of "
    "to-label.csv."
)
_ONLY_REFRESHED = (
    "Only the statistics and the scale were adapted, since training seemed to do harm."
)


class _Choice(NamedTuple):
    """`held_out` has each candidate's mean IoU on masks that did not teach it."""

    name: str
    run: Comparison
    found: Assessment
    held_out: dict[str, float] | None = None
    estimate: dict[str, Any] | None = None


def adapt_segmenter(
    plan: Plan, before: Predicted, continuation: Continuation, checkpoint: Path | None
) -> Attempt:
    known = plan.known if plan.known is not None and len(plan.known.indices) else None
    target, trainer = cast(FrameDomain, plan.target), Trainer(plan, before, checkpoint)

    def compared(model: Model) -> Comparison:
        prior_used = cast(bool | None, trainer.choices.get("prior_used"))
        return Comparison(before, Predicted(model, target.outputs(model)), plan.prior, prior_used)

    def weighed(model: Model) -> Model:
        if continuation.share >= 1:
            return model
        return moved_back(copy.deepcopy(model), [(plan.model, continuation.share)])

    if known is not None:
        choice = _with_masks(plan, trainer, known, weighed, compared)
    elif plan.is_auto and len(target.cache) < FEWEST_FRAMES:
        run = Comparison(before, before, plan.prior, None)
        choice = _Choice(SOURCE, run, replace(target.assess(run), refusal=[_TOO_FEW]))
    else:
        candidates = {name: weighed(model) for name, model in trainer.candidates().items()}
        choice = _without_masks(target, candidates, compared)
    choices = trainer.choices | {
        "candidate": SOURCE if keeps_source(plan, choice.found) else choice.name
    }
    choices |= {"held_out": choice.held_out} if choice.held_out else {}
    labelled = sorted({*([] if known is None else known.indices.tolist()), *plan.labelled_earlier})
    to_label = target.to_label(choice.run.after.model, labelled, trainer.labeller)
    return Attempt(
        choice.run, choice.found, trainer.history, choices, to_label, estimate=choice.estimate
    )


def _without_masks(
    target: FrameDomain, candidates: dict[str, Model], compared: Callable[[Model], Comparison]
) -> _Choice:
    found = target.assess(run := compared(candidates[TRAINED]))
    if found.refusal and has_moved(run.before.model, candidates.get(REFRESHED, run.before.model)):
        instead = target.assess(other := compared(candidates[REFRESHED]))
        if not instead.refusal:
            reasons = [_ONLY_REFRESHED, *found.refusal]
            verdict = replace(instead.verdict, reasons=reasons)
            return _Choice(REFRESHED, other, replace(instead, verdict=verdict))
    return _Choice(TRAINED, run, found)


def _with_masks(
    plan: Plan,
    trainer: Trainer,
    known: KnownLabels,
    weighed: Callable[[Model], Model],
    compared: Callable[[Model], Comparison],
) -> _Choice:
    target, split = cast(FrameDomain, plan.target), split_masks(known)
    candidates = trainer.candidates(split.taught)
    judged = [plan.model, *map(weighed, candidates.values())]
    totals = dict(zip([SOURCE, *candidates], target.on_masks(judged, split.held), strict=True))
    scores = {name: float(miou(each.sum(0))) for name, each in totals.items()}
    # Parts of the frames that it learnt from flatter a model that has seen no others.
    best = max(candidates, key=lambda name: scores[name] + LEAST_CHANGE * (name == TRAINED))
    run = compared(weighed(trainer.on_all_masks(best, candidates[best], known)))
    found = assess_with_masks(run, totals[SOURCE], totals[best], split.whole, target.assess)
    if unlike_the_frames(run, totals[SOURCE], totals[best]):
        return _Choice(best, run, found, scores)
    returned, rows = totals[SOURCE if keeps_source(plan, found) else best], split.complete
    estimate = frames_estimate(
        returned[rows], totals[SOURCE][rows], split.whole[rows], plan.model.classes
    )
    return _Choice(best, run, found, scores, estimate)
