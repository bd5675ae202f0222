"""Adapting a classifier: embed, fit the teacher, decide, train, and assess.

With `auto`, the network that is trained is the teacher's student. Any other method trains by its
own labels, and the teacher only judges it.
"""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from fieldfit._assess.abstention import chance_of_no_class
from fieldfit._assess.verdict import UNCLEAR, Assessment, Comparison, Predicted
from fieldfit._core.progress import log
from fieldfit._engine.history import History
from fieldfit._features.guide import TEXT_GUIDE
from fieldfit._methods.student import Lesson
from fieldfit._pipelines.concluding import Attempt
from fieldfit._pipelines.continuing import Months
from fieldfit._pipelines.planning import Plan
from fieldfit._pipelines.training import make_job, train
from fieldfit._tasks.classification.assessing import assess
from fieldfit._tasks.classification.embedding import embed, guide_features
from fieldfit._teacher.decision import Estimate, Reason, decide, held_out_images, share_of_training
from fieldfit._teacher.evidence import Annotations, Evidence
from fieldfit._teacher.ood import Unknown
from fieldfit._teacher.posterior import Teacher, fit_teacher
from fieldfit._teacher.selection import groups_of_suspects, images_to_label

_TRY_NAMES = (
    "If the classes' names say what they look like, a guide that reads them may do better: add "
    f"--guide {TEXT_GUIDE} (813 MB, and three times as slow)."
)


def adapt_classifier(
    plan: Plan, before: Predicted, months: Months, checkpoint: Path | None
) -> Attempt:
    images, originals, refreshed = embed(plan.target, before, plan.guide, plan.split)
    teacher = fit_teacher(images, originals, evidence_of(plan))
    _warn_of_names(teacher)

    after, history, held_out, reason = before, History(), None, decide(teacher)
    later = plan.model, months.share
    if not plan.is_auto:
        job = make_job(plan, before, plan.recipe)
        after, history = train(plan, job, before, checkpoint, later)
    elif reason == "adapt":
        lesson = _lesson(teacher)
        step = refreshed.model, share_of_training(teacher)
        job = make_job(plan, refreshed, lesson.given_in(plan.recipe))
        after, history = train(plan, job, before, checkpoint, step, later)
        teacher = teacher.with_features(after.features) if _follows_student(teacher) else teacher
        if len(lesson.held_out):
            answers = after.labels[lesson.held_out] if lesson.answers is None else lesson.answers
            held_out = Estimate.of(teacher, answers, lesson.held_out)

    final = Estimate.of(teacher, after.labels)
    reason = decide(teacher, final, held_out or final)
    own = plan.recipe.labeller.choices() if plan.recipe.labeller else {}
    choices = _choices(teacher, reason, held_out) if plan.is_auto else own
    unknown = _unknown(plan, teacher, before, months)
    run = Comparison(before, after, plan.prior, choices.get("prior_used"), unknown)
    found = _with_advice(plan, teacher, assess(run, teacher, final, held_out, reason))
    groups = groups_of_suspects(teacher, unknown.score)
    return Attempt(run, found, history, choices, images_to_label(teacher, groups), groups)


def evidence_of(plan: Plan) -> Evidence:
    told = Annotations() if plan.known is None else Annotations(*plan.known[:4])
    examples = names = None
    if plan.guide is not None:
        names = plan.guide.class_vectors
        if plan.source is not None:
            examples = guide_features(plan.guide, plan.source, plan.model), plan.source.strata()
    return Evidence(told, plan.prior, examples, names, plan.target.cache.blank)


def _follows_student(teacher: Teacher) -> bool:
    """Without a guide the teacher has only the model's features, and the student's are better.

    But features that have learnt the user's labels could no longer be tested on them.
    """
    return teacher.target.guide is None and not teacher.taught


def _lesson(teacher: Teacher) -> Lesson:
    lesson = partial(Lesson, teacher.targets, held_out_images(teacher))
    if not _follows_student(teacher):
        return lesson()
    return lesson(lambda features: teacher.with_features(features).targets)


def _warn_of_names(teacher: Teacher) -> None:
    if (test := teacher.sample.opinion.name_test) is None or test.passed:
        return
    fault = "tell the guide nothing about these images"
    if test.telling:
        fault = "fit other classes of the model better than their own"
    log.warning(
        f"The words for the classes {fault}, so they are not used. Check that the names, or "
        "--describe, say in plain English what each class looks like."
    )


def _unknown(plan: Plan, teacher: Teacher, before: Predicted, months: Months) -> Unknown:
    """Only `auto` sets images aside. A model that earlier labels taught knows some already."""
    score, believed, set_aside = teacher.unknown
    if months.earlier.labels:
        score, believed = (each.maximum(chance_of_no_class(before)) for each in (score, believed))
    return Unknown(score, believed, set_aside & plan.is_auto)


def _choices(teacher: Teacher, reason: Reason, held_out: Estimate | None) -> dict[str, Any]:
    choices: dict[str, Any] = {
        "reason": reason,
        "certainty": float(teacher.probabilities[teacher.unknown.ordinary].amax(1).mean()),
        "separation": teacher.consensus.separation,
        "set_aside": int(teacher.unknown.set_aside.sum()),
    }
    if teacher.prior_used is not None:
        choices["prior_used"] = teacher.prior_used
    if held_out is not None:
        choices["held_out"] = held_out.test._asdict()
    if (test := teacher.sample.opinion.name_test) is not None:
        choices |= {"name_alignment": test.alignment, "names_used": test.passed}
    return choices


def _with_advice(plan: Plan, teacher: Teacher, found: Assessment) -> Assessment:
    worded = all(re.search(r"[^\W\d_]{2}", name) for name in plan.model.classes)
    untried = plan.is_auto and teacher.evidence.names is None and plan.known is None
    if not (worded and untried and found.verdict.verdict == UNCLEAR):
        return found
    verdict = replace(found.verdict, reasons=[*found.verdict.reasons, _TRY_NAMES])
    return replace(found, verdict=verdict)
