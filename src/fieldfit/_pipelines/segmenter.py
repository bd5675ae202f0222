"""Adapting a segmenter: making the candidates, choosing one, and assessing it."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import cast, get_args

import numpy as np
import torch
from torch import Tensor

from fieldfit._assess.verdict import UNCLEAR, Assessment, Comparison, Predicted
from fieldfit._core.contracts import KnownLabels, Part, Recipe, Schedule, polynomial_decay
from fieldfit._core.progress import log, track
from fieldfit._data.streams import ImageStream
from fieldfit._engine.history import History
from fieldfit._engine.job import Job, LabelledStream
from fieldfit._engine.loop import fit
from fieldfit._methods.labelled import VIEW, with_labels
from fieldfit._methods.pixels.method import PixelLabeller, mean_ious
from fieldfit._methods.terms import cross_entropy_term
from fieldfit._models.model import Model, device_of
from fieldfit._pipelines.concluding import Attempt
from fieldfit._pipelines.continuing import Continuation
from fieldfit._pipelines.planning import Plan
from fieldfit._pipelines.training import make_job, moved_back
from fieldfit._tasks.segmentation.domain import FrameDomain
from fieldfit._tasks.segmentation.evidence import has_moved
from fieldfit._tasks.segmentation.mask_evidence import LEAST_CHANGE, assess_with_masks, split_masks
from fieldfit._tasks.segmentation.streams import FrameStream
from fieldfit._tasks.segmentation.teacher import opinions, settle

REFRESHED, FINE_TUNED, TRAINED = "refreshed", "fine-tuned", "trained"
FEWEST_FRAMES = 6
# Steps on the masks alone, as shares of the method's own up to a limit, and their rates.
_OPENING, _CLOSING, _MOST_STEPS = (1 / 2, 2e-2), (1 / 6, 3e-3), 150
_TOO_FEW = (
    f"Without masks, it takes {FEWEST_FRAMES} frames to adapt. Add frames, or draw the masks of "
    "to-label.csv."
)
_ONLY_REFRESHED = (
    "Only the statistics and the scale were adapted, since training seemed to do harm."
)


def adapt_segmenter(
    plan: Plan, before: Predicted, continuation: Continuation, checkpoint: Path | None
) -> Attempt:
    known = plan.known if plan.known is not None and len(plan.known.indices) else None
    stages = _Stages(plan, before, continuation.share)
    if known is not None:
        run, found = stages.with_masks(known, checkpoint)
    elif plan.is_auto and len(plan.target.cache) < FEWEST_FRAMES:
        run = Comparison(before, before, plan.prior, None)
        found = replace(stages.target.assess(run), refusal=[_TOO_FEW])
    else:
        run, found = stages.without_masks(checkpoint)
    labelled = sorted({*([] if known is None else known.indices.tolist()), *plan.labelled_earlier})
    to_label = stages.target.to_label(run.after.model, labelled, stages.teacher)
    return Attempt(run, found, stages.history, stages.choices, to_label)


class _Stages:
    """`auto` has up to three candidates, each made from the one before. Other methods have one."""

    def __init__(self, plan: Plan, before: Predicted, share: float) -> None:
        self.target, self.history, self.choices = (
            cast(FrameDomain, plan.target),
            History(),
            dict[str, object](),
        )
        self.teacher: PixelLabeller | None = None
        self._plan, self._before, self._share = plan, before, share

    def without_masks(self, checkpoint: Path | None) -> tuple[Comparison, Assessment]:
        candidates = self._candidates(None, checkpoint)
        found = self.target.assess(run := self._returning(TRAINED, candidates[TRAINED]))
        if found.refusal and has_moved(
            self._before.model, candidates.get(REFRESHED, self._before.model)
        ):
            other = self._returning(REFRESHED, candidates[REFRESHED])
            if not (instead := self.target.assess(other)).refusal:
                verdict = replace(
                    instead.verdict, verdict=UNCLEAR, reasons=[_ONLY_REFRESHED, *found.refusal]
                )
                return other, replace(instead, verdict=verdict)
        return run, found

    def with_masks(
        self, known: KnownLabels, checkpoint: Path | None
    ) -> tuple[Comparison, Assessment]:
        taught, held, whole = split_masks(known)
        candidates = self._candidates(taught, checkpoint)
        source, *others = self.target.on_masks([self._before.model, *candidates.values()], held)
        tables = dict(zip(candidates, others, strict=True))
        scores = {name: float(mean_ious(table.sum(0))) for name, table in tables.items()}
        self.choices["held_out"] = {"source": float(mean_ious(source.sum(0))), **scores}
        # Parts of the frames that it learnt from flatter a model that has seen no others.
        best = max(scores, key=lambda name: scores[name] + LEAST_CHANGE * (name == TRAINED))
        model = candidates[best]
        run = self._returning(
            best, model if best == REFRESHED else self._tuned(model, known, *_CLOSING)
        )
        return run, assess_with_masks(run, source, tables[best], whole, self.target.assess(run))

    def _candidates(self, taught: KnownLabels | None, checkpoint: Path | None) -> dict[str, Model]:
        plan, recipe, candidates = self._plan, self._plan.recipe, dict[str, Model]()
        start = earlier = plan.model
        if plan.is_auto:
            settle(job := self._job(start, recipe, None))
            start = candidates[REFRESHED] = job.learner.finished(recipe.gamma)
            if taught is not None:
                start = earlier = candidates[FINE_TUNED] = self._tuned(start, taught, *_OPENING)
                recipe = with_labels(recipe)
            job, other = (self._job(model, recipe, None) for model in (start, earlier))
            said = opinions(job, other.learner, self.target.task.test_time)
            self.teacher = PixelLabeller(plan.setup, said, plan.guide, taught, self._examples())
            recipe = replace(recipe, labeller=self.teacher)
        self.history = fit(job := self._job(start, recipe, taught), checkpoint)
        self.choices |= recipe.labeller.choices() if recipe.labeller else {}
        return candidates | {TRAINED: job.learner.finished(recipe.gamma)}

    def _examples(self) -> Iterator[tuple[Tensor, np.ndarray]]:
        guide, source = self._plan.guide, cast(FrameDomain | None, self._plan.source)
        if guide is not None and source is not None and source.labels is not None:
            frames = ImageStream(source.cache, source.model.preprocessing, device_of(source.model))
            for index in track(range(len(frames)), "Running the guide", len(frames)):
                yield guide.patches(index, frames), source.labels[index]

    def _job(self, start: Model, recipe: Recipe, known: KnownLabels | None) -> Job:
        """For a copy of `start`, on frames at its scale."""
        plan, side = replace(self._plan, known=known), self._before._replace(model=start)
        job = make_job(plan, side, recipe, self.target.pixels(start))
        if (own := job.labelled.get(VIEW)) is None:
            return job
        stream = cast(FrameStream, own.stream).at_scale(start.preprocessing.scale)
        return replace(job, labelled={**job.labelled, VIEW: replace(own, stream=stream)})

    def _tuned(self, start: Model, known: KnownLabels, share: float, rate: float) -> Model:
        """Plain training on crops of the masks."""
        own = self._plan.recipe.schedule
        steps = min(own.epochs * -(-len(self.target.cache) // own.batch_size), _MOST_STEPS)
        log.info("Training on your masks alone.")
        schedule = Schedule(
            epochs=1, batch_size=own.batch_size, rate=rate, optimiser="adam", decay=polynomial_decay
        )
        terms, crops = (
            [cross_entropy_term(1.0, "source")],
            round(share * steps + 0.5) * own.batch_size,
        )
        recipe = Recipe(None, terms, trains=get_args(Part), schedule=schedule, statistics="source")
        stream = self.target.labelled_stream(known).at_scale(start.preprocessing.scale)
        masks = LabelledStream(
            stream, known.indices[torch.arange(crops) % len(known.indices)], False
        )
        fit(job := replace(self._job(start, recipe, None), target=None, labelled={"source": masks}))
        return job.learner.finished(self._plan.recipe.gamma)

    def _returning(self, name: str, model: Model) -> Comparison:
        plan, self.choices["candidate"] = self._plan, name
        model = moved_back(model, [(plan.model, self._share)])
        after = Predicted(model, self.target.outputs(model))
        return Comparison(
            self._before, after, plan.prior, cast(bool | None, self.choices.get("prior_used"))
        )
