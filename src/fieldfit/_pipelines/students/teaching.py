"""Teaching a student, and testing it on the images that it has not trained on."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, cast

import torch
from torch import Tensor
from torch.nn.functional import pad

from fieldfit._assess.accuracy import Answers
from fieldfit._assess.verdict import Predicted
from fieldfit._core.contracts import Outputs
from fieldfit._core.options import GUIDE
from fieldfit._engine.history import History
from fieldfit._engine.inference import in_batches
from fieldfit._features.statistics import alike
from fieldfit._methods.linear import FINAL_PENALTY, FIRST_PENALTY, logistic_regression
from fieldfit._methods.student import HeldOut, Hints, Lesson
from fieldfit._models.cutting import widened
from fieldfit._models.linear_head import has_bias, has_linear_head, head_logits, with_head_moved
from fieldfit._models.model import Model, device_of, move_to
from fieldfit._models.splitting import Learner
from fieldfit._pipelines.planning import Plan
from fieldfit._pipelines.students.absent import with_absent_classes
from fieldfit._pipelines.training import finished, make_job, train
from fieldfit._tasks.classification.domain import ImageDomain
from fieldfit._tasks.classification.embedding import with_fresh_statistics
from fieldfit._teacher.classes import repeats
from fieldfit._teacher.decision import held_out_images, share_of_training
from fieldfit._teacher.posterior import Teacher

_MOST_FURTHER = 3  # times the guide's sample


class Taught(NamedTuple):
    """`answers` are those that the student gave before it trained on their images."""

    student: Predicted
    history: History
    answers: Answers
    teacher: Teacher


def teach(
    plan: Plan, teacher: Teacher, refreshed: Predicted, share: float, checkpoint: Path | None
) -> Taught:
    """`share` is this run's weight beside the earlier runs of the user's model."""
    held = held_out_images(teacher)
    others = torch.isin(torch.arange(len(teacher.originals)), held, invert=True) & ~teacher.withheld
    labels = teacher.rebalanced(teacher.probabilities)
    if plan.student is not None and plan.options.training.freeze_backbone:
        empty = _outputs(plan, plan.student, teacher)
        tested, whole = (
            _with_fitted_head(empty, labels, rows, 0, FINAL_PENALTY)
            for rows in (others, ~teacher.withheld)
        )
        return Taught(whole, [], Answers(held, tested.labels[held]), teacher)
    if plan.student is not None:
        fresh = with_fresh_statistics(plan.target, plan.student, labels, teacher.distinct)
        empty = fresh or _outputs(plan, plan.student, teacher)
        start = _with_fitted_head(empty, labels, others, 0, FIRST_PENALTY)
        return _trained(plan, teacher, start, [], checkpoint)
    start = known = _widened(plan, refreshed) if plan.settings.added_classes else refreshed
    if known is not refreshed and has_linear_head(known.model):
        start = _with_fitted_head(known, labels, others, 1, FIRST_PENALTY)
    steps = [(start.model, share_of_training(teacher)), (plan.model, share)]
    taught = _trained(plan, teacher, start, steps, checkpoint)
    return taught._replace(student=with_absent_classes(taught.student, known.model, taught.teacher))


def _trained(
    plan: Plan,
    teacher: Teacher,
    start: Predicted,
    steps: Sequence[tuple[Model, float]],
    checkpoint: Path | None,
) -> Taught:
    target, held = cast(ImageDomain, plan.target), held_out_images(teacher)
    guide, frozen = teacher.target.guide, plan.options.training.freeze_backbone

    def test(learner: Learner) -> Tensor:
        model = finished(copy.deepcopy(learner), plan.recipe.gamma, steps)
        passes = target.infer(model, "Testing", held.tolist())
        return torch.cat([outputs.logits.argmax(1).cpu() for _, outputs in passes])

    # Without a guide the teacher has only the model's features, and the student's are better. But
    # features that have learnt the user's labels could no longer be tested on them.
    follows = guide is None and not teacher.taught
    relabel = (lambda features: teacher.with_features(features).targets) if follows else None
    job, hints = make_job(plan, start, plan.recipe, target.inputs(start.model)), None
    if guide is not None and has_linear_head(start.model) and not frozen:
        ((_, outputs),) = in_batches(start.outputs, len(guide), device_of(start.model))
        own = cast(Tensor, job.learner.normalised(outputs).features).cpu()
        hints = Hints.of(guide, own, teacher.relevance_of_guide)
    lesson = Lesson(teacher.targets, HeldOut(held, test), relabel, hints, repeats(teacher))
    job = replace(job, recipe=lesson.given_in(plan.recipe))
    after, history = train(plan, job, checkpoint, *steps)
    answers = Answers(held, after.labels[held] if lesson.answers is None else lesson.answers)
    if plan.whole is not plan.target and not frozen:
        after = _self_trained(plan, after, teacher)
    teacher = teacher.with_features(after.features) if follows else teacher
    return Taught(after, history, answers, teacher)


def _self_trained(plan: Plan, student: Predicted, teacher: Teacher) -> Predicted:
    """It labels the images that the guide did not see, and learns them too (Xie et al., 2020)."""
    places = {place: index for index, place in enumerate(plan.whole.cache.places)}
    sample = [places.pop(place) for place in plan.target.cache.places]
    rest = list(places.values())[: _MOST_FURTHER * len(sample)]
    if not rest:
        return student
    images = cast(ImageDomain, plan.whole.part(sample + rest))
    start = Predicted(student.model, images.outputs(student.model))
    labels = torch.cat([teacher.targets, start.outputs.logits[len(sample) :].softmax(1)])
    usual = plan.recipe.schedule
    schedule = replace(usual, epochs=max(1, usual.epochs // 4), rate=usual.rate / 2)
    recipe = Lesson(labels, repeats=pad(repeats(teacher), (0, len(rest)), value=1)).given_in(
        replace(plan.recipe, schedule=schedule)
    )
    job = make_job(plan, start, recipe, images.inputs(start.model))
    return train(plan, job, None)[0]


@torch.no_grad()
def _outputs(plan: Plan, student: Model, teacher: Teacher) -> Predicted:
    """The guide's own features serve a student whose head reads them, and save a pass."""
    if plan.options.student == GUIDE and plan.options.training.freeze_backbone:
        guide = cast(Tensor, teacher.target.guide)
        first = student(plan.target.pixels(student).plain(torch.zeros(1, dtype=torch.long)))
        own = cast(Tensor, first.features)[0].cpu()
        if alike(own[: guide.shape[1]], guide[0]):  # DINOv2's classifier reads its patches too
            features = pad(guide, (0, len(own) - guide.shape[1]))
            return Predicted(student, Outputs(head_logits(student, features), features))
    return Predicted(student, plan.target.outputs(student))


def _widened(plan: Plan, side: Predicted) -> Predicted:
    model = widened(side.model, plan.settings.added_classes, plan.name)
    move_to(model, device_of(side.model))
    if not has_linear_head(model):
        return Predicted(model, plan.target.outputs(model))
    return side.through_head_of(model)


def _with_fitted_head(
    side: Predicted, labels: Tensor, rows: Tensor, kept: float, penalty: float
) -> Predicted:
    """On fixed features, from a head whose logits are `kept` times the present ones."""
    start, features = kept * side.outputs.logits[rows], side.features
    change = logistic_regression(features[rows], labels[rows], start, penalty, has_bias(side.model))
    return side.through_head_of(with_head_moved(side.model, *change, kept))
