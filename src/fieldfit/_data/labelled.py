"""Labelled images of either task, for a model whose classes are known."""

from collections.abc import Sequence
from typing import Any

from fieldfit._core.errors import InputError
from fieldfit._core.task import SEGMENTATION
from fieldfit._data.class_labels import LabelledImages, list_labelled
from fieldfit._data.layouts import LabelledFrames, holds_masks, list_frames


def list_with_truth(
    images: Any, task: str, classes: Sequence[str], split: str
) -> LabelledImages | LabelledFrames:
    if task == SEGMENTATION:
        return list_frames(images, split=split)
    if holds_masks(images):
        raise InputError(
            f"{images} holds frames with masks, but the model is a classifier. Give one folder of "
            "images for each class."
        )
    return list_labelled(images, classes)
