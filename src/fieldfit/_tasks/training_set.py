"""Which task a training set is laid out for. It needs no torch, so a mistake is refused at once."""

from collections.abc import Sequence
from typing import Any

from fieldfit._core.files import PathLike
from fieldfit._tables.class_lists import read_class_list
from fieldfit._tasks.classification.labels import LabelledImages, list_labelled, with_a_class
from fieldfit._tasks.segmentation import layouts


def list_training_set(
    images: Any, classes: PathLike | Sequence[str] | None
) -> LabelledImages | layouts.LabelledFrames:
    if layouts.holds_masks(images):
        return layouts.list_frames(images, classes)
    layouts.refuse_parent_of_frames(images)
    names = None if classes is None else read_class_list(classes).names
    return with_a_class(list_labelled(images, names))
