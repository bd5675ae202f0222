"""Adapting a segmenter: train by the method's pseudo-labels, and assess the result."""

from dataclasses import replace
from pathlib import Path
from typing import cast

from fieldfit._assess.verdict import Comparison, Predicted
from fieldfit._methods.labelled import with_labels
from fieldfit._methods.pixels.method import PixelLabeller
from fieldfit._pipelines.concluding import Attempt
from fieldfit._pipelines.continuing import Months
from fieldfit._pipelines.planning import Plan
from fieldfit._pipelines.training import make_job, train
from fieldfit._tasks.segmentation.domain import FrameDomain


def adapt_segmenter(
    plan: Plan, before: Predicted, months: Months, checkpoint: Path | None
) -> Attempt:
    target, recipe, teacher = cast(FrameDomain, plan.target), plan.recipe, None
    if plan.is_auto:
        known = plan.known if plan.known is not None and len(plan.known.indices) else None
        teacher = PixelLabeller(plan.setup, plan.guide, known)
        recipe = replace(recipe if known is None else with_labels(recipe), labeller=teacher)
    job = make_job(plan, before, recipe)
    job = job if teacher is None else target.prepared(job, teacher)
    after, history = train(plan, job, before, checkpoint, (plan.model, months.share))
    choices = recipe.labeller.choices() if recipe.labeller else {}
    run = Comparison(before, after, plan.prior, choices.get("prior_used"))
    labelled = [] if plan.known is None else plan.known.indices.tolist()
    to_label = target.to_label(after.model, sorted({*labelled, *plan.labelled_earlier}), teacher)
    return Attempt(run, target.assess(run, teacher), history, choices, to_label)
