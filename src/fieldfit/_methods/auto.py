"""The default: labels on which the model, a guide and the target's structure agree."""

from dataclasses import replace
from functools import partial

from fieldfit._core.errors import InputError
from fieldfit._core.progress import log
from fieldfit._core.recipe import Embedding, Recipe, Setup
from fieldfit._core.task import SEGMENTATION
from fieldfit._labellers.guided import Guided
from fieldfit._methods.centroid import image_schedule
from fieldfit._methods.source_free import teacher
from fieldfit._methods.terms import cross_entropy_term
from fieldfit._models.guide import DEFAULT_GUIDE

_NO_GUIDE = "none"


def auto(setup: Setup, *, guide: str | None = None) -> Recipe:
    if setup.task.name == SEGMENTATION:
        if guide is not None and guide.lower() != _NO_GUIDE:
            raise InputError("--guide serves classification only. Drop it for a segmenter.")
        return replace(teacher(setup), guarded=True)
    schedule = replace(image_schedule(setup), epochs_per_round=3)
    embedding, examples = _guide(setup, guide), None
    if setup._examples is not None and embedding is None:
        log.warning(
            "Without a guide, auto has no use for --source. --method crst-ebm trains on it."
        )
    elif setup._examples is not None:
        examples = partial(setup._examples, guide or DEFAULT_GUIDE)
    labeller = Guided(embedding, setup.prior, examples)
    return Recipe(labeller, [cross_entropy_term(1.0)], schedule=schedule, guarded=True)


def _guide(setup: Setup, name: str | None) -> Embedding | None:
    """The digit networks take none unless it is named: their images are too small for it."""
    assert setup.embedding is not None
    if name is not None:
        return None if name.lower() == _NO_GUIDE else setup.embedding(name)
    try:
        return None if setup.digit_network else setup.embedding(DEFAULT_GUIDE)
    except InputError as error:
        log.warning("Going on without a guide. %s", error.__cause__)
        return None
