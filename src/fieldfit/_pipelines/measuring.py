"""The work of `sample` and `evaluate`: how accurate a model is at a site."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pandas import DataFrame

from fieldfit._assess.intervals import accuracy_interval, paired_difference, precise_threshold
from fieldfit._assess.metrics import Scorecard
from fieldfit._core.errors import InputError, listed
from fieldfit._core.options import (
    EvaluateOptions,
    InferenceOptions,
    ModelRequest,
    WeightsFile,
    model_request,
)
from fieldfit._core.output_folder import OutputFolder
from fieldfit._core.progress import log
from fieldfit._core.sharing import shareable
from fieldfit._data.listing import Listing
from fieldfit._engine.devices import explaining_memory_errors
from fieldfit._models.formats.architectures import STATE_DICT
from fieldfit._models.inputs import check_standardising
from fieldfit._models.loading import load_model
from fieldfit._models.model import Model, origin_of, with_lessons
from fieldfit._runs.lessons import read_lessons, taught_among
from fieldfit._tables.class_names import match_class
from fieldfit._tables.labels import NO_CLASS
from fieldfit._tasks.base import DECIMALS, LabelledSet
from fieldfit._tasks.classification.sheet import read_sample, write_sample
from fieldfit._tasks.registry import TASKS, place_model


def sample(request: ModelRequest, images: Listing, count: int, out: OutputFolder) -> DataFrame:
    model = load_model(request)
    TASKS[model.task].for_model(model, InferenceOptions()).check_supports("measuring")
    out.begin()
    model = with_lessons(model, read_lessons(model))
    table = write_sample(
        out.staging,
        model,
        images,
        count,
        lambda place: taught_among(model, images.part([place]))[0],
    )
    out.commit()
    return table


@explaining_memory_errors()
def evaluate(
    request: ModelRequest,
    images: Any,
    listing: Listing,
    inference: InferenceOptions,
    options: EvaluateOptions,
) -> dict[str, Any]:
    model = load_model(request)
    task = place_model(model, inference)
    if options.measures:
        task.check_supports("measuring")
    check_standardising(model, listing, request.name)
    other = None if options.against is None else _rival(options.against, model, listing, inference)
    labelled: LabelledSet
    if options.labels:
        labelled, random, skipped = read_sample(options.labels, listing, model.classes)
        _check_random(random, options, listing.where)
    else:
        labelled, random, skipped = task.list_labelled(images, model.classes, "val"), True, 0
    labelled = _untaught(labelled, [model, other] if other else [model])
    card = task.evaluate(model, labelled)
    _warn_of_order(card)
    scores = card.summary()
    if not random:
        scores["interval"] = None
    elif skipped:  # they may have been the hard ones, or the easy ones
        right, count = int(card.confusion.trace()), scores["n"] + skipped
        low, high = (accuracy_interval(each, count) for each in (right, right + skipped))
        scores |= {"interval": [low[0], high[1]], "skipped": skipped}
    if other is not None:
        scores["against"] = _difference(card, other, labelled.listing, inference)
    if options.precision is not None:
        confidence, predicted, truth = card.by_image()
        scores["threshold"] = precise_threshold(
            confidence.round(DECIMALS), predicted == truth, options.precision, options.certainty
        )
    if options.report is not None:
        from fieldfit._report.score_page import write_score_page

        write_score_page(
            Path(options.report), card, task.unit, shareable(request.name), shareable(listing.where)
        )
    return scores


def _check_random(random: bool, options: EvaluateOptions, where: str) -> None:
    problem = f"The labels are not a sheet that fieldfit sample has drawn from {where}"
    way_out = (
        "Label such a sheet. If you drew these images at random yourself, give their table as "
        "IMAGES, without --labels."
    )
    if not random and (options.against or options.precision):
        raise InputError(f"{problem}, so they can promise nothing about it. {way_out}")
    if not random:
        log.warning(f"{problem}, so the figures are of these images alone. {way_out}")


def _rival(
    given: ModelRequest | WeightsFile, model: Model, images: Listing, inference: InferenceOptions
) -> Model:
    request = _like(model, given) if isinstance(given, WeightsFile) else given
    other = load_model(request)
    if isinstance(given, WeightsFile) and origin_of(other).arch == origin_of(model).arch:
        rest = ("crop_share", "interpolation", "rounds_down", "pixel_range")  # no option sets all
        own = {name: getattr(model.preprocessing, name) for name in rest}
        if given.keywords.get("resize") is None and given.keywords.get("pixel_range") is None:
            other.preprocessing = replace(other.preprocessing, **own)
    place_model(other, inference).check_supports("measuring")
    check_standardising(other, images, request.name)
    if all(match_class(name, model.classes) is None for name in other.classes):
        raise InputError(
            f"--against {request.name} has none of the model's classes, only "
            f"{listed(other.classes)}. Compare models of the same classes."
        )
    return other


def _like(model: Model, file: WeightsFile) -> ModelRequest:
    """A run that was made from a weights file knows how to open that file."""
    origin, used = origin_of(model), model.preprocessing
    given = {name: value for name, value in file.keywords.items() if value is not None}
    if origin.kind != STATE_DICT or given.get("arch", origin.arch) not in origin.arch:
        return model_request(file.path, given)
    if origin.renumbered and "classes" not in given:
        raise InputError(
            f"The run has other outputs than --against {file.path}. List that file's classes with "
            "--classes."
        )
    order = slice(None, None, -1 if origin.blue_first else 1)
    own = {"arch": origin.arch, "classes": model.classes, "image_size": used.size}
    own |= {"mean": used.mean[order], "std": used.std[order], "resize": used.resize}
    return model_request(file.path, own | {"channel_order": "rgb"[order]} | given)


def _untaught(labelled: LabelledSet, models: Sequence[Model]) -> LabelledSet:
    """Images whose labels taught a model would flatter it."""
    taught = np.any([taught_among(model, labelled.listing) for model in models], axis=0)
    if not (count := int(taught.sum())):
        return labelled
    if taught.all() or not (others := labelled.part(np.flatnonzero(~taught).tolist())).has_a_class:
        raise InputError(
            "Every one of these labels taught the model, so none can also judge it. Label other "
            "images, such as a sheet from fieldfit sample."
        )
    log.warning(f"Left out {count:,} of the images, whose labels taught the model.")
    return others


def _warn_of_order(card: Scorecard) -> None:
    if other := card.likelier_order():
        pairs = listed((f"'{true}' is called '{said}'" for true, said in other[1]), most=4)
        log.warning(
            f"The classes may be in the wrong order: {pairs}. Renamed so, the balanced accuracy "
            f"would be {other[0]:.0%}. Check --classes, and how the labels are numbered."
        )


def _difference(
    card: Scorecard, other: Model, listing: Listing, inference: InferenceOptions
) -> dict[str, Any]:
    """Classes are matched by name. An image that the other model cannot read is its error."""
    task, (_, predicted, truth) = place_model(other, inference), card.by_image()
    names, labels = task.by_image(other, listing, lambda rows: rows.argmax(1)[:, None].float())
    as_own = [match_class(name, card.classes) for name in other.classes]
    said = {name: as_own[int(label)] for name, label in zip(names, labels, strict=True)}
    theirs = np.array([said.get(listing.names[place]) for place in card.places]) == truth
    return paired_difference((predicted == truth)[truth != NO_CLASS], theirs[truth != NO_CLASS])
