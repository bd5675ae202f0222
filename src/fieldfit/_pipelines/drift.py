"""The work of `drift`: one pass over a sample of the images, compared with a summary."""

from dataclasses import replace
from typing import Any

import numpy as np

from fieldfit._assess.drift import Described, compare
from fieldfit._core.contracts import Setup
from fieldfit._core.errors import InputError
from fieldfit._core.options import InferenceOptions, ModelRequest
from fieldfit._core.progress import log
from fieldfit._data.listing import Listing, random_places
from fieldfit._data.streams import ImageStream
from fieldfit._engine.devices import explaining_memory_errors
from fieldfit._features.guide import NO_GUIDE, Guide, Guides
from fieldfit._methods.student import chosen_guide
from fieldfit._models.inputs import check_standardising
from fieldfit._models.loading import load_model
from fieldfit._models.model import Model, device_of, weights_digest
from fieldfit._models.networks.building import is_digit_network
from fieldfit._pipelines.preparing import keep_pixel_range
from fieldfit._runs.summary import Summary, read_summary, summarise
from fieldfit._tasks.base import BaseTask, Domain
from fieldfit._tasks.registry import place_model

_MOST_IMAGES, _MOST_GUIDED, _FEWEST_IMAGES, _UNUSUAL = 1000, 300, 5, 10


@explaining_memory_errors()
def drift(
    request: ModelRequest,
    images: Listing,
    reference: Listing | None,
    inference: InferenceOptions,
    guide_name: str | None,
) -> dict[str, Any]:
    model = load_model(request)
    task = place_model(model, inference)
    check_standardising(model, reference or images, request.name)
    if reference is None:
        known = read_summary(model, request.name)
        _check_count(len(known.images.labels), f"The summary in {request.name}")
        guide = _guide_of_run(known, guide_name, Guides(model, model.classes, task, images))
        new = _sample(task, model, images)
    else:
        guides = Guides(model, model.classes, task, reference)
        setup = Setup(task, model.classes, digit_network=is_digit_network(model), embedding=guides)
        chosen_guide(setup, guide_name or (NO_GUIDE if task.guide_sees_patches else None))
        keep_pixel_range(model, earlier := _sample(task, model, reference))
        guide, guides.sample = next(iter(guides.loaded.values()), None), earlier.cache
        new = _sample(task, model, images)
        known = _described(model, earlier, None, guide)
    summary = _described(model, new, known.layers, guide)
    before, now = known.images, summary.images
    found = compare(before, now)
    oddest = np.argsort(-found.oddness, kind="stable")
    shown = max(_UNUSUAL, round(found.unusual_share * len(oddest)) * (found.changed == "new"))
    return {
        "drifted": found.changed is not None,
        "changed": found.changed,
        "shift": found.shift,
        "p_value": found.p_value,
        "images": len(now.labels),
        "reference_images": len(before.labels),
        "shares": _shares(model, before, now) if task.unit == "image" else {},
        "unusual": [new.cache.names[summary.rows[i]] for i in oddest[:shown]],
        "unusual_share": found.unusual_share,
    }


def _guide_of_run(known: Summary, name: str | None, guides: Guides) -> Guide | None:
    if known.guide is None and name is not None and name.lower() != NO_GUIDE:
        raise InputError("The model's summary was made without a guide. Give --reference IMAGES.")
    if known.guide is None or (name or "").lower() == NO_GUIDE:
        return None
    try:
        guide = guides(name or known.guide.name)
    except InputError:
        if name is not None:
            raise
        log.warning(f"Going on without the run's guide, {known.guide.name}. Give it as --guide.")
        return None
    if weights_digest(guide.encoders.images, "") != known.guide.digest:
        raise InputError(f"{guide.name} is not the run's guide. Give that, or --guide none.")
    height, width = known.guide.size
    guide.used = replace(guide.encoders.preprocessing, size=(height, width))
    return guide


def _described(
    model: Model, domain: Domain, layers: list[str] | None, guide: Guide | None
) -> Summary:
    summary = summarise(model, domain, layers)
    _check_count(len(summary.rows), domain.cache.where)
    if guide is None:
        return summary
    pixels = ImageStream(domain.cache, model.preprocessing, device_of(model))
    features = guide(summary.rows[:_MOST_GUIDED], pixels).numpy()
    return replace(summary, images=summary.images._replace(guide=features))


def _sample(task: BaseTask, model: Model, images: Listing) -> Domain:
    return task.read(model, images.part(sorted(random_places(images.names)[:_MOST_IMAGES])))


def _check_count(count: int, where: str) -> None:
    if count < _FEWEST_IMAGES:
        raise InputError(
            f"{where} has too few different images to compare: {count}. Give at least "
            f"{_FEWEST_IMAGES} as IMAGES and as --reference, and 100 if you can."
        )


def _shares(model: Model, *sides: Described) -> dict[str, list[float]]:
    """Of the classes that are predicted at all."""
    before, now = (
        np.bincount(side.labels, minlength=len(model.classes)) / len(side.labels) for side in sides
    )
    return {
        model.classes[k]: [float(before[k]), float(now[k])] for k in np.flatnonzero(before + now)
    }
