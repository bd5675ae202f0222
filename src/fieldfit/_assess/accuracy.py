"""A model's accuracy on new images, estimated with the teacher's chances in place of the truth.

An interval takes in two errors: that of the images that were judged, and that of the teacher's own
accuracy, which is known from the user's labels alone.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fieldfit._assess.intervals import accuracy_interval
from fieldfit._teacher.posterior import Teacher

_FEWEST_IMAGES, _FEWEST_OF_A_CLASS = 10, 5
_FEWEST_LABELS_OF_A_CLASS = 3  # with fewer, its interval is all from 0 to 1


class Answers(NamedTuple):
    """A model's `labels` for the target's images at `rows`, none of which it has trained on."""

    rows: Tensor
    labels: Tensor


def can_estimate(teacher: Teacher) -> bool:
    """Without labels that cover the images, a teacher can be wrong by any amount, and sure."""
    covered = teacher.taught and teacher.labels is not None and not teacher.labels.one_sided
    return covered and not torch.isin(teacher.judged, teacher.evidence.annotations.indices).any()


def accuracy_estimate(
    teacher: Teacher, returned: Answers, unseen: Tensor, classes: Sequence[str]
) -> dict[str, Any] | None:
    """The `estimate` of run.json. A class's accuracy is its recall.

    Only the images count that are `unseen` by the source model.
    """
    judged = teacher.judged[unseen[teacher.judged]]
    source = Answers(judged, teacher.target.source[judged].argmax(1))
    returned = Answers(*(each[torch.isin(returned.rows, judged)] for each in returned))
    if not can_estimate(teacher) or len(returned.rows) < _FEWEST_IMAGES:
        return None

    top = teacher.chances.argmax(1)

    def both(only: int | None = None) -> dict[str, Any] | None:
        after, before = (_estimate(teacher, top, answers, only) for answers in (returned, source))
        if only is not None and not teacher.target.source[:, only].any():  # an added class
            before = {"accuracy": 0.0, "interval": [0.0, 0.0]}
        return after and after | {"source": before}

    overall = both()
    return overall and overall | {"by_class": {name: both(k) for k, name in enumerate(classes)}}


def _estimate(
    teacher: Teacher, top: Tensor, answers: Answers, only: int | None
) -> dict[str, Any] | None:
    """`top` has the teacher's own class for every image."""
    (rows, said), told = answers, teacher.evidence.annotations.labels
    if only is None:
        chances, labels = teacher.chances[rows], len(told)
        right, best = chances.gather(1, said[:, None])[:, 0], chances.amax(1)
        images = float(len(rows))
    else:
        if (labels := int((told == only).sum())) < _FEWEST_LABELS_OF_A_CLASS:
            return None
        chances = teacher.chances[rows, only]
        right, best = (chances * (each == only) for each in (said, top[rows]))
        images = float(chances.sum())
    if images < _FEWEST_OF_A_CLASS:
        return None
    accuracy, own = float(right.sum()) / images, float(best.sum()) / images
    # The interval is that of a plain sample with the same variance.
    size = (
        _variance(accuracy, images)
        * images
        / (_variance(accuracy, images) + _variance(own, labels))
    )
    return {"accuracy": accuracy, "interval": accuracy_interval(accuracy * size, size)}


def _variance(rate: float, count: float) -> float:
    """With one success and one failure more, so that it is never 0."""
    rate = (rate * count + 1) / (count + 2)
    return rate * (1 - rate) / count
