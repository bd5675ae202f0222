"""The one estimate of accuracy, and the decision and the verdict that follow from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from fieldfit._teacher.classes import ClassLoss
from fieldfit._teacher.constants import (
    DOMINANT_SHARE,
    FEWEST_IMAGES,
    FEWEST_LABELS,
    LARGE_CHANGE,
    LARGE_GAIN,
    LEAST_GAIN,
    MARGIN,
)
from fieldfit._teacher.graph import chance_agreement, top_share
from fieldfit._teacher.posterior import Teacher
from fieldfit._teacher.sign_test import SignTest

Reason = Literal["adapt", "too-few-images", "one-class", "no-gain", "not-learnt", "class-lost"]
Outcome = Literal["better", "worse", "unclear"]


@dataclass(frozen=True)
class Estimate:
    """Accuracies, with the teacher's chances standing in for the truth.

    `test` compares the two models with the teacher's labels on the same images. Predictions have
    `collapsed` if they have under half of the teacher's effective number of classes. In the
    `weighted_gain`, each class counts by its weight.
    """

    source: float
    adapted: float
    teacher: float
    test: SignTest
    collapsed: bool
    weighted_gain: float = 0.0

    @classmethod
    def of(cls, teacher: Teacher, labels: Tensor, rows: Tensor | None = None) -> "Estimate":
        """Of a model that gives these `labels` to these `rows`, or else to all images.

        Images that taught with their own label, copies and those of no class do not count.
        """
        rows = torch.arange(len(labels)) if rows is None else rows
        judged = torch.isin(rows, teacher.judged)
        rows, labels = rows[judged], labels[judged]
        truth, source = teacher.chances[rows], teacher.target.source[rows].argmax(1)
        own = truth.argmax(1)
        before, after, best = (
            truth.gather(1, torch.stack([source, labels, own], 1)).mean(0).tolist()
        )
        collapsed = chance_agreement(labels, labels) > 2 * chance_agreement(own, own)
        worth = (truth * teacher.class_weights).gather(1, torch.stack([source, labels], 1)).mean(0)
        test = SignTest.of(own, source, labels)
        return cls(before, after, best, test, collapsed, float(worth[1] - worth[0]))

    @property
    def gain(self) -> float:
        return self.adapted - self.source

    @property
    def lead(self) -> float:
        """The rise in agreement with the teacher's labels."""
        return (self.test.won - self.test.lost) / self.test.images


def held_out_images(teacher: Teacher) -> Tensor:
    """A fifth of the images that are judged, with all of their copies."""
    held = teacher.judged[4::5]
    held = held[~torch.isin(held, teacher.originals[teacher.evidence.annotations.answered])]
    return torch.isin(teacher.originals, held).nonzero()[:, 0]


def decide(teacher: Teacher, *student: Estimate, losses: Sequence[ClassLoss] = ()) -> Reason:
    """Whether to return a student. Before it is trained, there is no estimate of it to give."""
    classes = teacher.probabilities.shape[1]
    named = len(teacher.evidence.annotations.labels.unique()) * teacher.taught
    if len(teacher.distinct) < FEWEST_IMAGES and 2 * named <= classes:
        return "too-few-images"
    # Fresh statistics spread a dominant class over the others, whether or not that is right.
    labels, said = (x[teacher.distinct].argmax(1) for x in (teacher.targets, teacher.target.source))
    shares = [float((each == labels.mode().values).double().mean()) for each in (labels, said)]
    others = teacher.taught and (teacher.evidence.annotations.labels != labels.mode().values).any()
    if DOMINANT_SHARE <= shares[0] <= shares[1] and not (others or teacher.prior_used):
        return "one-class"
    # By the sharp targets, since the teacher's doubt of itself is no vote for the source model.
    targets, source = teacher.targets, teacher.target.source.argmax(1, keepdim=True)
    gains = (targets.amax(1) - targets.gather(1, source)[:, 0])[teacher.distinct]
    if (
        gains.mean() < LEAST_GAIN
        or not SignTest(len(gains), round(float(gains.sum())), 0).shows_gain
    ):
        return "no-gain"
    if any(max(each.gain, each.weighted_gain) < 0 for each in student):
        return "not-learnt"
    # Only a large gain is worth a class, and then the verdict names it.
    small = losses and max(student[0].weighted_gain, student[0].lead) < LARGE_GAIN
    return "class-lost" if small else "adapt"


def share_of_training(teacher: Teacher) -> float:
    """The part of the change in the weights that a student keeps (after Wortsman et al., 2022).

    A model that is mostly right has learnt from more and better labels than it is now given.
    """
    rows = teacher.distinct
    changed = teacher.probabilities[rows].argmax(1) != teacher.target.source[rows].argmax(1)
    return min(max(float(changed.double().mean()) / LARGE_CHANGE, 1 / 2), 1)


def left_out_test(teacher: Teacher) -> SignTest | None:
    """The teacher without each of the user's labels, against the source model, on those labels."""
    if teacher.labels is None:
        return None
    told = teacher.evidence.annotations
    source = teacher.target.source[told.indices].argmax(1)
    return SignTest.of(told.labels, source, teacher.labels.left_out.argmax(1))


def swapped_classes(teacher: Teacher) -> list[list[int]]:
    """Cycles of classes, in which the images labelled as one are to the model mostly the next.

    Either the labels or the model have them the wrong way round, and nothing shows which.
    """
    told = teacher.evidence.annotations
    said, rows = teacher.target.source[told.indices].argmax(1), {}
    for label in told.labels.unique().tolist():
        own = said[told.labels == label]
        if 2 * int((own == (usual := own.mode().values)).sum()) > len(own):
            rows[label] = int(usual)
    cycles = []
    for start in rows:
        cycle = [start]
        while (following := rows.get(cycle[-1], -1)) > start and following not in cycle:
            cycle.append(following)
        inside = torch.isin(told.labels, torch.tensor(cycle))
        if following == start and len(cycle) > 1:
            renamed = torch.tensor([rows[label] for label in told.labels[inside].tolist()])
            if SignTest.of(said[inside], told.labels[inside], renamed).shows_gain:
                cycles.append(cycle)
    return cycles


def outcome(teacher: Teacher, estimate: Estimate) -> Outcome:
    """Labels that cover the images make the estimate one to go by. Otherwise it must be sure."""
    if len(teacher.distinct) < FEWEST_IMAGES and not teacher.taught:
        return "unclear"
    if estimate.collapsed and estimate.gain < 0:
        return "worse"
    if (test := left_out_test(teacher)) is None or teacher.labels is None:
        # A gain must remain if all of the teacher's errors tell against it, and if its largest
        # class is wrong as a whole, which it cannot notice.
        errors, labels = 1 - estimate.teacher, teacher.probabilities[teacher.distinct].argmax(1)
        if estimate.lead > 2 * errors + top_share(labels):
            return "better"
        return "worse" if estimate.lead < -max(errors / 2, MARGIN) else "unclear"
    if not teacher.taught or teacher.labels.one_sided or swapped_classes(teacher):
        return "unclear"
    shown = test.shows_gain or (test.images >= FEWEST_LABELS and test.won > test.lost)
    if estimate.gain >= MARGIN and shown:
        return "better"
    return "worse" if estimate.gain <= -MARGIN or test.shows_loss else "unclear"
