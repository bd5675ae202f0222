"""The work of `train`, once its input is accepted."""

from dataclasses import asdict, replace

import torch
from torch import Tensor

from fieldfit._api.identity import as_json, truth_digest, versions
from fieldfit._api.options import Running, Training
from fieldfit._api.scene import make_scene, place_model, read_truth
from fieldfit._api.scoring import score
from fieldfit._api.trainable import check_trainable
from fieldfit._core.errors import InputError
from fieldfit._core.files import write_json
from fieldfit._core.output_folder import OutputFolder
from fieldfit._core.preprocessing import PreprocessingOptions
from fieldfit._core.progress import log
from fieldfit._core.recipe import Setup
from fieldfit._core.task import CLASSIFICATION, SEGMENTATION
from fieldfit._data.class_labels import LabelledImages
from fieldfit._data.layouts import LabelledFrames
from fieldfit._data.masks import MaskCache
from fieldfit._engine.devices import memory_explained, seeded
from fieldfit._engine.job import Job
from fieldfit._engine.loop import fit
from fieldfit._engine.ranks import check_alike, disband, from_first
from fieldfit._methods.supervised import supervised
from fieldfit._models.building import DEFAULT_ARCH, DIGIT_NETWORKS, build_model, task_of
from fieldfit._models.learners import Learner, NeckLearner
from fieldfit._models.model import Model
from fieldfit._models.storage import open_saved_model, save_model

FORMAT_VERSION = 1
_ONE_HELD_OUT_IN = 10


@memory_explained()
def train_into(
    folder: OutputFolder,
    labelled: LabelledImages | LabelledFrames,
    arch: str | None,
    pretrained: bool,
    options: PreprocessingOptions,
    training: Training,
    running: Running,
) -> Model:
    arch, classes = _arch_and_classes(labelled, arch)
    if training.freeze_backbone and (arch in DIGIT_NETWORKS or not pretrained):
        raise InputError(
            f"--freeze-backbone needs pretrained weights, and {arch} has none here. Drop it."
        )
    with seeded(training.seed, -2):
        model = build_model(arch, classes, options, pretrained)
    task = place_model(model, running, training.freeze_backbone)
    recipe = supervised(Setup(task, classes))
    schedule = training.applied_to(recipe.schedule, len(labelled.listing.names))
    check_trainable(model, recipe := replace(recipe, schedule=schedule), training)
    cache, truth = read_truth(model, labelled)
    settings = {"arch": arch, "pretrained": pretrained, **training.resolved(recipe.schedule)}
    inputs = {"images": cache.digest, "labels": truth_digest(truth), "classes": classes}
    check_alike(identity := as_json(settings | asdict(model.preprocessing) | inputs))
    if not from_first(folder.begin(identity)):
        disband()
        return open_saved_model(folder.path)

    scene = make_scene(model, task, cache, training.freeze_backbone, truth)
    with seeded(training.seed, -3):
        kept, held_out = _split(truth, len(cache))
    pixels = task.name == SEGMENTATION
    measure = "miou" if pixels else "accuracy"

    def validate() -> float:
        return score(model, scene, truth, held_out).summary(pixels)[measure]

    learner = NeckLearner(model) if scene.frozen else Learner(model)
    job = Job(learner, task, recipe, None, scene.stream, kept, training.seed, training.bfloat16)
    history = fit(job, folder.checkpoint, validate if held_out else None)
    disband()
    model = learner.finished(gamma=0.0)
    save_model(model, folder.staging)
    record = {"settings": settings, "versions": versions(), "history": history}
    write_json(
        folder.staging / "training.json",
        {"format_version": FORMAT_VERSION, **record, "skipped": cache.skipped_json()},
    )
    folder.commit()
    if held_out:
        best = max(epoch["validation"] for epoch in history)
        log.info(
            "Best %s on %d held-out images: %.1f%%.",
            "mIoU" if pixels else measure,
            len(held_out),
            100 * best,
        )
    return model


def _arch_and_classes(
    labelled: LabelledImages | LabelledFrames, arch: str | None
) -> tuple[str, tuple[str, ...]]:
    where = labelled.listing.where
    if isinstance(labelled, LabelledImages):
        task, classes = CLASSIFICATION, labelled.classes
    elif labelled.classes is None:
        raise InputError(
            f"{where} has masks, but no classes.txt in it or in its parent. Write one with a "
            "class on each line, in the order of the masks' values, or give --classes."
        )
    else:
        task, classes = SEGMENTATION, labelled.classes.names
    arch = arch or DEFAULT_ARCH[task]
    if task_of(arch) != task:
        raise InputError(
            f"--arch {arch} does not serve {task}, which {where} is laid out for. Leave it out to "
            f"get {DEFAULT_ARCH[task]}."
        )
    return arch, classes


def _split(truth: Tensor | MaskCache, count: int) -> tuple[Tensor, list[int]]:
    """Hold out every tenth image of each class, so that no class loses its only examples."""
    order = torch.randperm(count)
    groups = truth[order] if isinstance(truth, Tensor) else torch.zeros(count)
    members = [order[groups == group] for group in groups.unique()]
    held_out = torch.cat([each[_ONE_HELD_OUT_IN - 1 :: _ONE_HELD_OUT_IN] for each in members])
    return order[~torch.isin(order, held_out)], held_out.tolist()
