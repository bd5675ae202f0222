"""Training the part of the model that a plan names."""

import copy
from dataclasses import replace
from pathlib import Path

import torch

from fieldfit._assess.verdict import Predicted
from fieldfit._core.task import Stream
from fieldfit._data.streams import ImageStream
from fieldfit._engine.batch_norm import refresh_if_shifted
from fieldfit._engine.devices import seeded
from fieldfit._engine.history import History
from fieldfit._engine.job import Job, LabelledStream
from fieldfit._engine.loop import fit
from fieldfit._features.activations import ActivationStream
from fieldfit._methods.auto.method import AutoLabeller
from fieldfit._methods.labelled import IMAGES_IN_A_BATCH, VIEW
from fieldfit._models.model import Model
from fieldfit._models.splitting import StageLearner, make_learner
from fieldfit._models.stages import LastStage
from fieldfit._pipelines.continuing import move_back
from fieldfit._pipelines.planning import Plan


def train(
    plan: Plan, before: Predicted, checkpoint: Path | None, share: float
) -> tuple[Predicted, History]:
    """The result keeps this `share` of what training changed."""
    target, recipe, options = plan.target, plan.recipe, plan.options.training
    labelled = {}
    if plan.source is not None:
        every = torch.arange(len(plan.source.cache))
        labelled["source"] = LabelledStream(plan.source.stream, every, foreign=True)
    if plan.known is not None and VIEW in recipe.views:
        stream = target.labelled_stream(plan.known)
        most = min(IMAGES_IN_A_BATCH, max(2, recipe.schedule.batch_size // 2))
        labelled[VIEW] = LabelledStream(stream, plan.known.indices, False, most)
    learner = make_learner(copy.deepcopy(plan.model), plan.split, before.outputs)
    job = Job(learner, target.task, recipe, target.stream, labelled, options.seed, options.bfloat16)
    # `auto` starts from the source model as it is, which cached activations no longer give.
    if isinstance(recipe.labeller, AutoLabeller) or plan.stage is not None:
        job = replace(job, first_outputs=before.outputs)
    if plan.stage is not None:
        job = _from_activations(job, plan.stage, plan.model)
    history = fit(job := target.prepared(job), checkpoint)
    if recipe.schedule.epochs and not history:  # the labeller decided against training
        return before, history
    model = job.learner.finished(recipe.gamma)
    if share < 1 and model.preprocessing == plan.model.preprocessing:
        move_back(model, plan.model, share)
    return Predicted(model, target.outputs(model)), history


def _from_activations(job: Job, stage: LastStage, source_model: Model) -> Job:
    """Source images go through the front with the source's own statistics."""

    def cached(model: Model, images: Stream | None) -> ActivationStream:
        assert isinstance(images, ImageStream)
        return ActivationStream(model, stage, images, job.task.batch_size)

    with seeded(job.seed, -2):
        if job.recipe.statistics != "source":
            refresh_if_shifted(job)
        target = cached(copy.deepcopy(job.learner.model), job.target)
        labelled = dict(job.labelled)
        if "source" in job.recipe.views:
            stream = cached(source_model, labelled["source"].stream)
            labelled["source"] = replace(labelled["source"], stream=stream)
    if VIEW in labelled:
        taught, pixels = copy.copy(target), labelled[VIEW].stream
        assert isinstance(pixels, ImageStream)
        taught.labels = pixels.labels
        labelled[VIEW] = replace(labelled[VIEW], stream=taught)
    return replace(job, learner=StageLearner(job.learner, stage), target=target, labelled=labelled)
