"""`auto` for segmenters: its recipe and its schedule."""

import math
from dataclasses import replace
from typing import get_args

from fieldfit._core.contracts import Embedding, Part, Recipe, Schedule, polynomial_decay
from fieldfit._core.errors import InputError
from fieldfit._features.guide import DEFAULT_GUIDE, Guide
from fieldfit._methods.terms import cross_entropy_term

_RATE, _LABELLED_RATE = 3e-3, 1e-2  # masks can overturn whole regions, so the model must move more
_CROPS, _MOST_EPOCHS = 500, 20


def auto_for_pixels(guide: Embedding | None) -> Recipe:
    """The pipeline adds the labeller, and settles the statistics, once it has the frames."""
    if isinstance(guide, Guide) and guide.encoders.patch is None:
        raise InputError(f"a segmenter's guide must be a DINOv2. Give {DEFAULT_GUIDE}, or none.")
    schedule = Schedule(batch_size=4, rate=_RATE, optimiser="adam", decay=polynomial_decay)
    return Recipe(
        None,
        [cross_entropy_term(1.0)],
        trains=get_args(Part),
        schedule=schedule,
        statistics="source",
        guarded=True,
    )


def with_pixel_schedule(recipe: Recipe, frames: int, with_masks: bool) -> Recipe:
    """About the same number of steps for a small set as for a larger one."""
    epochs = math.ceil(_CROPS / frames)
    epochs = epochs if with_masks else min(epochs, _MOST_EPOCHS)
    rate = _LABELLED_RATE if with_masks else _RATE
    return replace(recipe, schedule=replace(recipe.schedule, epochs=epochs, rate=rate))
