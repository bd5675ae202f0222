"""Which network is the student, and how much of it is trained."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import torch

from fieldfit._core.errors import InputError
from fieldfit._core.options import GUIDE, SAME, AdaptOptions, TrainingOptions
from fieldfit._engine.ranks import rank
from fieldfit._features.guide import DEFAULT_GUIDE, Guide
from fieldfit._models.linear_head import has_linear_head
from fieldfit._models.model import Model, device_of, move_to
from fieldfit._models.stages import last_stage, multiplications
from fieldfit._models.students import new_classifier
from fieldfit._tasks.base import BaseTask

# Multiplications for an image, up to which two cores train that part on 500 images in five minutes.
_MOST_FOR_ALL, _MOST_FOR_LAST = 1e9, 5e9


def other_student(
    options: AdaptOptions, model: Model, classes: Sequence[str], task: BaseTask
) -> Model | None:
    """A network in place of the user's own `model`, on its device."""
    arch = options.student
    if arch == SAME:
        return None
    task.check_supports("--student")
    if arch == GUIDE:
        if (arch := str(options.settings.get("guide") or DEFAULT_GUIDE)).lower() == "none":
            raise InputError("--student guide needs a guide. Drop --guide none, or --student.")
    elif not task.serves(arch):
        raise InputError(f"--student {arch} is a segmenter. Give a classifier, such as resnet18.")
    student = new_classifier(arch, classes)
    if not has_linear_head(student):
        raise InputError(f"--student {arch} does not end in a linear layer. Choose another.")
    # Only the user's model knows whether its classes survive a mirror.
    student.preprocessing = replace(student.preprocessing, augment=model.preprocessing.augment)
    move_to(student, device_of(model))
    return student


def as_in_the_run(student: Model, model: Model, guide: Guide | None) -> None:
    """What the images decide: their range, and their size for a student that is the `guide`."""
    size = student.preprocessing.size if guide is None else guide.used.size
    used = replace(student.preprocessing, size=size, pixel_range=model.preprocessing.pixel_range)
    student.preprocessing = used


def chosen_training(options: AdaptOptions, student: Model, free: bool) -> TrainingOptions:
    """With `--train auto`, all of the `student` trains, unless the run is `free` to choose."""
    given = options.training
    if given.train != "auto":
        return given
    if not free:
        return replace(given, train="all")
    part = (
        "head" if options.student == GUIDE and not given.bfloat16 else _affordable(student, given)
    )
    return replace(given, train=part)


def _affordable(student: Model, options: TrainingOptions) -> str:
    """By arithmetic and not by the clock, so that a run can be repeated."""
    if device_of(student).type != "cpu":
        return "all"
    work = multiplications(student) / max(1, torch.get_num_threads() * rank().total / 2)
    headless = options.bfloat16 or not has_linear_head(student)
    if work <= _MOST_FOR_ALL:
        return "all"
    if work <= _MOST_FOR_LAST or headless:
        with suppress(InputError):
            last_stage(student, "")
            return "last"
    return "all" if headless else "head"
