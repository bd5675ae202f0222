"""What a model does to each class, which its accuracy can hide."""

from typing import NamedTuple

from torch import Tensor

from fieldfit._teacher.constants import MARGIN
from fieldfit._teacher.posterior import Teacher
from fieldfit._teacher.sign_test import SignTest

_LEAST_SHARE_OF_EVEN, _MOST_REPEATS = 1 / 2, 8


class ClassLoss(NamedTuple):
    """The recall of a class, with the teacher's labels standing in for the truth."""

    label: int
    before: float
    after: float


def class_losses(teacher: Teacher, labels: Tensor) -> list[ClassLoss]:
    """The classes that a model with these `labels` finds clearly less often than the source does.

    A source that names one class for most images finds all of that class, and nothing is lost when
    that ends. So the fall must be larger than that in the class's false alarms.
    """
    rows = teacher.unknown.ordinary
    truth, source = (
        each[rows].argmax(1) for each in (teacher.probabilities, teacher.target.source)
    )
    labels, classes, losses = labels[rows], teacher.probabilities.shape[1], []
    sizes = truth.bincount(minlength=classes)
    found, alarms = (
        [said[(said == truth) == right].bincount(minlength=classes) for said in (source, labels)]
        for right in (True, False)
    )
    fall = (found[0] - found[1]) / sizes.clamp(min=1)
    spared = (alarms[0] - alarms[1]) / (len(truth) - sizes).clamp(min=1)
    for k in (fall > MARGIN + spared.clamp(min=0)).nonzero()[:, 0].tolist():
        own = truth == k
        if SignTest.of(truth[own], source[own], labels[own]).shows_loss:
            losses.append(ClassLoss(k, *(float(each[k] / sizes[k]) for each in found)))
    return losses


def repeats(teacher: Teacher) -> Tensor:
    """How often a student draws each image, so that its batches show the rare classes too."""
    labels, ordinary = teacher.targets.argmax(1), teacher.unknown.ordinary
    sizes = labels[ordinary].bincount(minlength=teacher.probabilities.shape[1]).float()
    wanted = _LEAST_SHARE_OF_EVEN * sizes.sum() / sizes.count_nonzero()
    counts = (wanted / sizes).round().clamp(1, _MOST_REPEATS)[labels].where(ordinary, 1)
    return counts.long() * ~teacher.withheld
