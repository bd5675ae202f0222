"""Adapting a classifier: embed, fit the teacher, decide, train, and assess.

With `auto`, the network that is trained is the teacher's student. Any other method trains by its
own labels, and the teacher only judges it.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import torch

from fieldfit._assess.abstention import chance_of_no_class
from fieldfit._assess.accuracy import Answers, accuracy_estimate
from fieldfit._assess.verdict import UNCLEAR, Assessment, Comparison, Predicted
from fieldfit._core.errors import listed
from fieldfit._core.progress import log
from fieldfit._engine.history import History
from fieldfit._features.guide import TEXT_GUIDE
from fieldfit._pipelines.concluding import Attempt
from fieldfit._pipelines.continuing import Continuation
from fieldfit._pipelines.planning import Plan
from fieldfit._pipelines.students.absent import absent_classes
from fieldfit._pipelines.students.advice import next_steps
from fieldfit._pipelines.students.teaching import teach
from fieldfit._pipelines.training import make_job, train
from fieldfit._runs.summary import Guided
from fieldfit._tasks.classification.assessing import assess
from fieldfit._tasks.classification.embedding import embed, guide_features
from fieldfit._teacher.classes import class_losses
from fieldfit._teacher.decision import Estimate, Reason, decide
from fieldfit._teacher.evidence import Annotations, Evidence
from fieldfit._teacher.ood import Unknown
from fieldfit._teacher.posterior import Teacher, fit_teacher
from fieldfit._teacher.selection import groups_of_outliers, images_to_label

_TRY_NAMES = (
    "If the classes' names say what they look like, a guide that reads them may do better: add "
    f"--guide {TEXT_GUIDE} (813 MB, and three times as slow)."
)


def adapt_classifier(
    plan: Plan, before: Predicted, continuation: Continuation, checkpoint: Path | None
) -> Attempt:
    added = len(plan.settings.added_classes)
    images, originals, refreshed, blank = plan.embedding or embed(
        plan.target, before, plan.guide, plan.split, added
    )
    teacher = fit_teacher(images, originals, evidence_of(plan, blank))
    _warn_of_names(teacher)

    # The source model cannot stand in for another network, or for one with more classes.
    required = plan.student is not None or added > 0
    after, history, answers = before, History(), None
    if not plan.is_auto:
        job = make_job(plan, before, plan.recipe)
        after, history = train(plan, job, checkpoint, (plan.model, continuation.share))
    elif required or decide(teacher) == "adapt":
        after, history, answers, teacher = teach(
            plan, teacher, refreshed, continuation.share, checkpoint
        )

    final, held_out = Estimate.of(teacher, after.labels), None
    if answers is not None and len(answers.rows):
        held_out = Estimate.of(teacher, answers.labels, answers.rows)
    losses = class_losses(teacher, after.labels)
    reason = "adapt" if required else decide(teacher, final, held_out or final, losses=losses)
    own = plan.recipe.labeller.choices() if plan.recipe.labeller else {}
    choices = _choices(teacher, reason, held_out) if plan.is_auto else own
    unknown = _unknown(plan, teacher, before, continuation)
    run = Comparison(before, after, plan.prior, choices.get("prior_used"), unknown, blank)
    found = _with_advice(plan, teacher, assess(run, teacher, final, held_out, reason, losses))
    groups = groups_of_outliers(teacher, unknown.score)
    attempt = Attempt(run, found, history, choices, images_to_label(teacher, groups), groups)
    if plan.guide is not None and images.guide is not None:
        attempt = replace(attempt, guided=Guided.of(plan.guide, images.guide))
    if not plan.is_auto:  # whose model has trained on every image
        return attempt
    if answers is None or reason != "adapt":
        after, answers = before, Answers(teacher.judged, before.labels[teacher.judged])
    estimate = accuracy_estimate(teacher, answers, continuation.unseen, after.model.classes)
    return replace(
        attempt, estimate=estimate, next_steps=next_steps(plan, teacher, after.model, estimate)
    )


def evidence_of(plan: Plan, blank: Sequence[int]) -> Evidence:
    told = Annotations() if plan.known is None else Annotations(*plan.known[:4])
    earlier, withheld = (
        torch.tensor([*each], dtype=torch.long) for each in (plan.labelled_earlier, plan.withheld)
    )
    told = replace(told, earlier=earlier, withheld=withheld)
    examples = names = None
    if plan.guide is not None:
        names = plan.guide.class_vectors
        if plan.source is not None:
            examples = guide_features(plan.guide, plan.source, plan.model), plan.source.strata()
    return Evidence(told, plan.prior, examples, names, blank)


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


def _unknown(
    plan: Plan, teacher: Teacher, before: Predicted, continuation: Continuation
) -> Unknown:
    """Only `auto` sets images aside. A model that earlier labels taught knows some already."""
    score, believed, set_aside = teacher.unknown
    if continuation.earlier.labels:
        score, believed = (
            each.maximum(chance_of_no_class(before, continuation.earlier.no_class))
            for each in (score, believed)
        )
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
    lacking = list(compress(plan.setup.classes, absent_classes(teacher)))
    if lacking and plan.student is not None:
        warning = (
            f"The images show hardly any {listed(lacking)}, so this student has not learnt that. "
            "Add images of those classes, or use --student same, which knows them already."
        )
        warnings = [warning, *found.verdict.warnings]
        found = replace(found, verdict=replace(found.verdict, warnings=warnings))
    worded = all(re.search(r"[^\W\d_]{2}", name) for name in plan.model.classes)
    untried = plan.is_auto and teacher.evidence.names is None and plan.known is None
    if not (worded and untried and found.verdict.verdict == UNCLEAR):
        return found
    verdict = replace(found.verdict, reasons=[*found.verdict.reasons, _TRY_NAMES])
    return replace(found, verdict=verdict)
