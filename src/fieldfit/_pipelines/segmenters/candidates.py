"""Training a segmenter's candidates. `auto` has up to three, and other methods have one."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import cast, get_args

import numpy as np
from torch import Tensor

from fieldfit._assess.verdict import Predicted
from fieldfit._core.contracts import KnownLabels, Part, Recipe, Schedule, polynomial_decay
from fieldfit._core.progress import log, track
from fieldfit._data.streams import ImageStream
from fieldfit._engine.devices import seeded
from fieldfit._engine.history import History
from fieldfit._engine.job import Job, LabelledStream
from fieldfit._engine.loop import fit
from fieldfit._methods.labelled import VIEW, with_labels
from fieldfit._methods.pixels.labeller import PixelLabeller, PixelTeacher
from fieldfit._methods.terms import cross_entropy_term
from fieldfit._models.model import Model, device_of
from fieldfit._pipelines.planning import Plan
from fieldfit._pipelines.training import make_job
from fieldfit._tasks.segmentation.domain import FrameDomain
from fieldfit._tasks.segmentation.streams import FrameStream
from fieldfit._tasks.segmentation.teacher import opinions, settle

SOURCE, REFRESHED, FINE_TUNED, TRAINED = "source", "refreshed", "fine-tuned", "trained"
# Further steps, as shares of the method's own up to a limit, and their rates.
_OPENING, _CLOSING, _LAST_ROUND = (1 / 2, 2e-2), (1 / 6, 3e-3), (1 / 3, 5e-3)
_MOST_STEPS = 150


class Trainer:
    """Each candidate is made from the one before."""

    def __init__(self, plan: Plan, before: Predicted, checkpoint: Path | None) -> None:
        self.history, self.choices = History(), dict[str, object]()
        self.labeller: PixelLabeller | None = None
        self._plan, self._before, self._checkpoint = plan, before, checkpoint
        self._target = cast(FrameDomain, plan.target)
        self._teacher: PixelTeacher | None = None

    def candidates(self, taught: KnownLabels | None = None) -> dict[str, Model]:
        """`taught` has the parts of the user's masks that are not held out."""
        plan, recipe, candidates = self._plan, self._plan.recipe, dict[str, Model]()
        start = plan.model
        if plan.is_auto:
            settle(job := self._job(start, recipe))
            start = candidates[REFRESHED] = job.learner.finished(recipe.gamma)
            if taught is not None:
                start = candidates[FINE_TUNED] = self._tuned(start, taught, *_OPENING)
            self._teacher = self._new_teacher(candidates[REFRESHED], candidates.get(FINE_TUNED))
            recipe = self._students_recipe(self._teacher, taught)
        self.history = fit(job := self._job(start, recipe, taught), self._checkpoint)
        self.choices |= recipe.labeller.choices() if recipe.labeller else {}
        return candidates | {TRAINED: job.learner.finished(recipe.gamma)}

    def on_all_masks(self, name: str, model: Model, known: KnownLabels) -> Model:
        """The winner learns what was held out too."""
        if name == REFRESHED:
            return model
        if name == FINE_TUNED or self._teacher is None:
            return self._tuned(model, known, *_CLOSING)
        # On the masks alone, it would forget what the other frames taught.
        log.info("Training on all of your masks.")
        job = self._job(model, self._students_recipe(self._teacher, known), known)
        return self._briefly(job, *_LAST_ROUND)

    def _new_teacher(self, refreshed: Model, tuned: Model | None) -> PixelTeacher:
        plan = self._plan
        job, source = (self._job(model, plan.recipe) for model in (refreshed, plan.model))
        said = opinions(job, source.learner, tuned, self._target.task.test_time)
        with seeded(job.seed, -1):
            return PixelTeacher(len(plan.model.classes), said, plan.guide, self._examples())

    def _students_recipe(self, teacher: PixelTeacher, known: KnownLabels | None) -> Recipe:
        recipe, held_out = self._plan.recipe, list[int]()
        if known is not None and self._plan.known is not None:
            recipe = with_labels(recipe)
            held_out = [*{*self._plan.known.indices.tolist()} - {*known.indices.tolist()}]
        self.labeller = PixelLabeller(self._plan.setup, teacher, known, held_out)
        return replace(recipe, labeller=self.labeller)

    def _examples(self) -> Iterator[tuple[Tensor, np.ndarray]]:
        guide, source = self._plan.guide, cast(FrameDomain | None, self._plan.source)
        if guide is not None and source is not None and source.labels is not None:
            frames = ImageStream(source.cache, source.model.preprocessing, device_of(source.model))
            for index in track(range(len(frames)), "Running the guide", len(frames)):
                yield guide.patches(index, frames), source.labels[index]

    def _job(self, start: Model, recipe: Recipe, known: KnownLabels | None = None) -> Job:
        """For a copy of `start`, on frames at its scale."""
        plan, side = replace(self._plan, known=known), self._before._replace(model=start)
        job = make_job(plan, side, recipe, self._target.pixels(start))
        if (own := job.labelled.get(VIEW)) is None:
            return job
        stream = cast(FrameStream, own.stream).at_scale(start.preprocessing.scale)
        return replace(job, labelled={**job.labelled, VIEW: replace(own, stream=stream)})

    def _tuned(self, start: Model, known: KnownLabels, share: float, rate: float) -> Model:
        """Plain training on crops of the masks."""
        log.info("Fine-tuning on your masks.")
        size, terms = self._plan.recipe.schedule.batch_size, [cross_entropy_term(1.0, "source")]
        schedule = Schedule(batch_size=size, optimiser="adam", decay=polynomial_decay)
        recipe = Recipe(None, terms, trains=get_args(Part), schedule=schedule, statistics="source")
        stream = self._target.labelled_stream(known).at_scale(start.preprocessing.scale)
        labelled = {"source": LabelledStream(stream, known.indices, False)}
        job = replace(self._job(start, recipe), target=None, labelled=labelled)
        return self._briefly(job, share, rate)

    def _briefly(self, job: Job, share: float, rate: float) -> Model:
        own = self._plan.recipe.schedule
        steps = min(own.epochs * math.ceil(len(self._target.cache) / own.batch_size), _MOST_STEPS)
        schedule = replace(job.recipe.schedule, epochs=1, rate=rate)
        crops = math.ceil(share * steps) * own.batch_size
        fit(replace(job, recipe=replace(job.recipe, schedule=schedule), length=crops))
        return job.learner.finished(self._plan.recipe.gamma)
