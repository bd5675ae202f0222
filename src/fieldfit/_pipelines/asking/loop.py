"""From a plan without labels to one with the user's answers."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from fieldfit._assess.verdict import Predicted
from fieldfit._core.contracts import KnownLabels
from fieldfit._core.errors import InputError, suggestion
from fieldfit._core.options import ModelRequest
from fieldfit._core.output_folder import ANSWERS, OutputFolder
from fieldfit._core.progress import log
from fieldfit._pipelines.asking.interview import Interview
from fieldfit._pipelines.asking.journal import Journal
from fieldfit._pipelines.classifier import evidence_of
from fieldfit._pipelines.planning import Plan, make_plan
from fieldfit._tables.labels import NO_CLASS
from fieldfit._tasks.classification.embedding import Embedding, embed, with_more_classes
from fieldfit._tasks.classification.labelling import picture_of
from fieldfit._teacher.posterior import fit_teacher
from fieldfit._web.label_page import class_guides


@contextmanager
def with_answers(
    plan: Plan, request: ModelRequest, before: Predicted, folder: OutputFolder | None
) -> Iterator[Plan]:
    """A page stays open during the block, to show its progress and then its report."""
    options, added = plan.options, len(plan.settings.added_classes)
    if options.ask is None and not options.interactive:
        yield plan
        return
    embedding = embed(plan.target, before, plan.guide, plan.split, added)
    teacher = fit_teacher(embedding.images, embedding.originals, evidence_of(plan, embedding.blank))
    interview = Interview(teacher, plan.setup.classes, options.budget, options.interactive)
    if folder is not None:
        journal = Journal(folder.path / ANSWERS, plan.target.cache)
        interview.restore(earlier := journal.read())
        interview.record = journal.record
        if earlier:
            log.info(f"Going on from your {len(earlier):,} earlier answers.")
    if options.ask is not None:
        _ask_function(options.ask, interview, plan)
        yield _with_labels(plan, request, interview, embedding)
        return
    from fieldfit._web.server import serving

    def picture(place: int, side: int | None) -> Image.Image:
        image = plan.target.cache.places[interview.questions[place].index]
        return picture_of(plan.images, image, plan.model, side)

    guides = class_guides(plan.setup.classes, plan.descriptions, plan.examples)
    with serving(interview, picture, guides, folder.path / "report.html" if folder else None):
        yield _with_labels(plan, request, interview, embedding)


def _ask_function(ask: Callable[[str], object], interview: Interview, plan: Plan) -> None:
    names, root = plan.target.cache.names, plan.images.root
    while (place := interview.upcoming()) is not None:
        name = names[interview.questions[place].index]
        answer = ask(name if root is None else os.fspath(Path(root, name)))
        label = "" if answer is None else str(answer)
        if label and interview.known_name(label) not in (*interview.own_classes, interview.none):
            raise InputError(
                f"ask gave '{label}' for {name}, which is no class of the model. "
                f"{suggestion(label, interview.own_classes)} If it is new, name it in add_classes."
            )
        interview.answer(place, label)


def _with_labels(
    plan: Plan, request: ModelRequest, interview: Interview, embedding: Embedding
) -> Plan:
    taught = interview.labels(measures=False)
    skipped = [q.index for q in interview.questions if q.label == ""]
    if new := interview.classes[len(interview.own_classes) :]:
        named = [*plan.settings.added_classes, *new]
        plan = make_plan(request, plan.images, replace(plan.options, add_classes=named))
        embedding = with_more_classes(embedding, len(new))
    if (given := plan.known) is not None:
        taught = dict(zip(given.indices.tolist(), given.labels.tolist(), strict=True)) | taught
        taught |= dict.fromkeys(given.ood.tolist(), NO_CLASS)
        skipped += given.skipped.tolist()
    classes = {index: taught[index] for index in sorted(taught) if taught[index] != NO_CLASS}
    ood = sorted(taught.keys() - classes.keys())
    known = KnownLabels(_tensor(classes), _tensor(classes.values()), _tensor(ood), _tensor(skipped))
    measured = interview.labels(measures=True)
    passed = sum(q.measures and q.label == "" for q in interview.questions)
    return replace(
        plan,
        known=known if taught else None,
        embedding=embedding,
        withheld=measured,
        withheld_skips=passed,
    )


def _tensor(values: Iterable[int]) -> Tensor:
    return torch.tensor(list(values), dtype=torch.long)
