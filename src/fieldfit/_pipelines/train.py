"""The work of `train`: the same loop as `adapt`, on true labels alone."""

from collections.abc import Sequence
from typing import get_args

import numpy as np
import torch
from torch import Tensor

from fieldfit._core.contracts import Part, Recipe
from fieldfit._core.errors import InputError, listed
from fieldfit._core.files import write_json
from fieldfit._core.options import InferenceOptions, TrainingOptions
from fieldfit._core.output_folder import OutputFolder
from fieldfit._core.preprocessing import PreprocessingOptions, stored_form
from fieldfit._core.progress import log
from fieldfit._engine.devices import explaining_memory_errors, seeded
from fieldfit._engine.job import Job, LabelledStream
from fieldfit._engine.loop import fit
from fieldfit._engine.ranks import leave_group
from fieldfit._methods.terms import cross_entropy_term
from fieldfit._models.inputs import with_saved_input
from fieldfit._models.model import Model, origin_of, with_folder
from fieldfit._models.networks.building import DIGIT_NETWORKS, build_model
from fieldfit._models.splitting import Split, make_learner
from fieldfit._models.storage import open_saved_model, save_model
from fieldfit._pipelines.preparing import begin, fitted_recipe, keep_pixel_range
from fieldfit._runs.record import as_json, training_settings, versions
from fieldfit._runs.summary import write_summary
from fieldfit._tasks.base import LabelledSet
from fieldfit._tasks.registry import TASKS, place_model

FORMAT_VERSION = 1  # of training.json
_ONE_HELD_OUT_IN = 10


@explaining_memory_errors()
def train(
    labelled: LabelledSet,
    arch: str | None,
    pretrained: bool,
    preprocessing: PreprocessingOptions,
    options: TrainingOptions,
    inference: InferenceOptions,
    folder: OutputFolder,
) -> Model:
    classes, arch, split = labelled.class_names(), _checked_arch(labelled, arch), Split.of(options)
    if options.freeze_backbone and (arch in DIGIT_NETWORKS or not pretrained):
        raise InputError(
            f"--freeze-backbone needs pretrained weights, and {arch} has none here. Drop it."
        )
    with seeded(options.seed, -2):
        model = with_saved_input(
            build_model(arch, classes, preprocessing, pretrained), arch, preprocessing
        )
    task = place_model(model, inference, split)
    term = cross_entropy_term(1.0, "source", task.defaults.label_smoothing)
    recipe = Recipe(None, [term], trains=get_args(Part), schedule=task.defaults.supervised)
    recipe = fitted_recipe(recipe, model, task, options, len(labelled.listing.names))
    source = task.read_labelled(model, labelled, split)
    keep_pixel_range(model, source)
    _check_examples(source.class_counts(), classes, labelled.listing.where)

    settings = {"arch": origin_of(model).arch, "pretrained": pretrained}
    settings |= training_settings(options, recipe.schedule)
    inputs = {"images": source.cache.digest, "labels": source.labels_digest, "classes": classes}
    if not begin(folder, as_json(settings | stored_form(model.preprocessing) | inputs)):
        return open_saved_model(folder.path)

    with seeded(options.seed, -3):
        kept, held_out = _validation_split(source.strata(), torch.from_numpy(source.cache.scenes()))
    metric, metric_name = task.metric

    def validate() -> float:
        return source.score(model, indices=held_out)[0].summary()[metric]

    learner = make_learner(model, split)
    streams = {"source": LabelledStream(source.stream, kept, foreign=False)}
    job = Job(learner, task, recipe, None, streams, options.seed, options.bfloat16)
    history = fit(job, folder.checkpoint, validate if held_out else None)
    leave_group()

    model = learner.finished(gamma=0.0)
    save_model(model, folder.staging)
    write_summary(folder.staging, model, source)
    record = {"settings": settings, "versions": versions(), "history": history}
    write_json(
        folder.staging / "training.json",
        {"format_version": FORMAT_VERSION, **record, "skipped": source.cache.skipped_json()},
    )
    folder.commit()
    if held_out:
        best = max(epoch["validation"] for epoch in history)
        log.info("Best %s on %d held-out images: %.1f%%.", metric_name, len(held_out), 100 * best)
    return with_folder(model, folder.path)


def _checked_arch(labelled: LabelledSet, arch: str | None) -> str:
    task = TASKS[labelled.task]
    if arch and not task.serves(arch):
        raise InputError(
            f"--arch {arch} does not serve {task.name}, which {labelled.listing.where} is laid out "
            f"for. Leave it out to get {task.default_arch}."
        )
    return arch or task.default_arch


def _check_examples(counts: np.ndarray, classes: Sequence[str], where: str) -> None:
    lacking = listed(name for name, count in zip(classes, counts, strict=True) if not count)
    if np.count_nonzero(counts) < 2:
        raise InputError(f"{where} has no readable example of {lacking}. Two classes need some.")
    if lacking:
        log.warning(f"{where} has no readable example of {lacking}, which the model cannot learn.")


def _validation_split(strata: Tensor, scenes: Tensor) -> tuple[Tensor, list[int]]:
    """Hold out every tenth scene of each class, so that no class loses its only examples."""
    order = torch.randperm(len(strata))
    firsts = order[scenes[order] == order]
    members = [firsts[strata[firsts] == stratum] for stratum in strata.unique()]
    held_out = torch.cat([each[_ONE_HELD_OUT_IN - 1 :: _ONE_HELD_OUT_IN] for each in members])
    return order[~torch.isin(scenes[order], held_out)], held_out.tolist()
