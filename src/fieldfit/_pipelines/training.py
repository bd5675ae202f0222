"""Training the part of the model that a plan names."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from fieldfit._assess.verdict import Predicted
from fieldfit._core.contracts import Recipe, Stream
from fieldfit._data.streams import ImageStream
from fieldfit._engine.batch_norm import refresh_if_shifted
from fieldfit._engine.devices import seeded
from fieldfit._engine.history import History
from fieldfit._engine.job import Job, LabelledStream
from fieldfit._engine.loop import fit
from fieldfit._features.activations import ActivationStream
from fieldfit._methods.labelled import IMAGES_IN_A_BATCH, VIEW
from fieldfit._models.model import Model
from fieldfit._models.splitting import Learner, StageLearner, make_learner
from fieldfit._models.stages import LastStage
from fieldfit._pipelines.continuing import move_back
from fieldfit._pipelines.planning import Plan


def make_job(plan: Plan, start: Predicted, recipe: Recipe, images: Stream | None = None) -> Job:
    """For a copy of the model `start`, on the target's stream or on other `images`."""
    target, options = plan.target, plan.options.training
    labelled = {}
    if plan.source is not None:
        every = torch.arange(len(plan.source.cache))
        labelled["source"] = LabelledStream(plan.source.stream, every, foreign=True)
    if plan.known is not None and VIEW in recipe.views:
        stream = target.labelled_stream(plan.known)
        most = min(IMAGES_IN_A_BATCH, max(2, recipe.schedule.batch_size // 2))
        labelled[VIEW] = LabelledStream(stream, plan.known.indices, False, most)
    learner = make_learner(copy.deepcopy(start.model), plan.split, start.outputs)
    images = target.stream if images is None else images
    job = Job(learner, target.task, recipe, images, labelled, options.seed, options.bfloat16)
    # They save a pass, and cached activations no longer give the model as it was.
    if plan.is_auto or plan.stage is not None:
        job = replace(job, first_outputs=start.outputs)
    return job if plan.stage is None else _from_activations(job, plan.stage, plan)


def train(
    plan: Plan, job: Job, checkpoint: Path | None, *steps: tuple[Model, float]
) -> tuple[Predicted, History]:
    """Each of the `steps` is an earlier model, and the share of the way from it that is kept."""
    history = fit(job, checkpoint)
    model = finished(job.learner, job.recipe.gamma, steps)
    return Predicted(model, plan.target.outputs(model)), history


def finished(learner: Learner, gamma: float, steps: Sequence[tuple[Model, float]]) -> Model:
    return moved_back(learner.finished(gamma), steps)


def moved_back(model: Model, steps: Sequence[tuple[Model, float]]) -> Model:
    for earlier, share in steps:
        if share < 1 and model.preprocessing == earlier.preprocessing:
            move_back(model, earlier, share)
    return model


def _from_activations(job: Job, stage: LastStage, plan: Plan) -> Job:
    """Source images go through the front with the source's own statistics."""

    def cached(model: Model, images: Stream | None) -> ActivationStream:
        assert isinstance(images, ImageStream)
        return ActivationStream(model, stage, images, job.task.batch_size)

    with seeded(job.seed, -2):
        if job.recipe.statistics != "source" and not plan.is_auto:  # whose are fresh already
            refresh_if_shifted(job)
        target = cached(copy.deepcopy(job.learner.model), job.target)
        labelled = dict(job.labelled)
        if "source" in job.recipe.views:
            stream = cached(plan.model, labelled["source"].stream)
            labelled["source"] = replace(labelled["source"], stream=stream)
    if VIEW in labelled:
        taught, pixels = copy.copy(target), labelled[VIEW].stream
        assert isinstance(pixels, ImageStream)
        taught.labels = pixels.labels
        labelled[VIEW] = replace(labelled[VIEW], stream=taught)
    return replace(job, learner=StageLearner(job.learner, stage), target=target, labelled=labelled)
