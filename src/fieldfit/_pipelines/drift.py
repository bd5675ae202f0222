"""The work of `drift`: one pass over a sample of the images, compared with a summary."""

from typing import Any

import numpy as np

from fieldfit._assess.drift import Described, compare
from fieldfit._core.errors import InputError
from fieldfit._core.options import InferenceOptions, ModelRequest
from fieldfit._data.listing import Listing, random_places
from fieldfit._engine.devices import explaining_memory_errors
from fieldfit._models.inputs import check_standardising
from fieldfit._models.loading import load_model
from fieldfit._models.model import Model
from fieldfit._pipelines.preparing import keep_pixel_range
from fieldfit._runs.summary import read_summary, summarise
from fieldfit._tasks.base import BaseTask, Domain
from fieldfit._tasks.registry import place_model

_MOST_IMAGES, _FEWEST_IMAGES, _UNUSUAL = 1000, 5, 10


@explaining_memory_errors()
def drift(
    request: ModelRequest, images: Listing, reference: Listing | None, inference: InferenceOptions
) -> dict[str, Any]:
    model = load_model(request)
    task = place_model(model, inference)
    check_standardising(model, reference or images, request.name)
    if reference is None:
        known = read_summary(model, request.name)
        _check_count(len(known.images.labels), f"The summary in {request.name}")
        new = _sample(task, model, images)
    else:
        keep_pixel_range(model, earlier := _sample(task, model, reference))
        new = _sample(task, model, images)
        known = summarise(model, earlier)
    before, now = known.images, summarise(model, new, known.layers).images
    found = compare(before, now)
    return {
        "drifted": found.changed is not None,
        "changed": found.changed,
        "shift": found.shift,
        "p_value": found.p_value,
        "images": len(now.labels),
        "reference_images": len(before.labels),
        "shares": _shares(model, before, now) if task.unit == "image" else {},
        "unusual": [
            new.cache.names[i] for i in np.argsort(-found.oddness, kind="stable")[:_UNUSUAL]
        ],
    }


def _sample(task: BaseTask, model: Model, images: Listing) -> Domain:
    domain = task.read(model, images.part(sorted(random_places(images.names)[:_MOST_IMAGES])))
    _check_count(len(domain.cache), images.where)
    return domain


def _check_count(count: int, where: str) -> None:
    if count < _FEWEST_IMAGES:
        raise InputError(
            f"{where} has too few images to compare: {count}. Give at least {_FEWEST_IMAGES} as "
            "IMAGES and as --reference, and 100 if you can."
        )


def _shares(model: Model, *sides: Described) -> dict[str, list[float]]:
    """Of the classes that are predicted at all."""
    before, now = (
        np.bincount(side.labels, minlength=len(model.classes)) / len(side.labels) for side in sides
    )
    return {
        model.classes[k]: [float(before[k]), float(now[k])] for k in np.flatnonzero(before + now)
    }
