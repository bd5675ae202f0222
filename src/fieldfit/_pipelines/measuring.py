"""The work of `sample` and `evaluate`: how accurate a model is at a site."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pandas import DataFrame

from fieldfit._assess.intervals import paired_difference, precise_threshold
from fieldfit._assess.metrics import Scorecard
from fieldfit._core.errors import InputError, listed
from fieldfit._core.options import EvaluateOptions, InferenceOptions, ModelRequest
from fieldfit._core.output_folder import OutputFolder
from fieldfit._core.progress import log
from fieldfit._data.listing import Listing
from fieldfit._engine.devices import explaining_memory_errors
from fieldfit._models.loading import load_model
from fieldfit._models.model import Model
from fieldfit._runs.lessons import taught_among
from fieldfit._tables.class_names import match_class
from fieldfit._tables.labels import NO_CLASS
from fieldfit._tasks.base import DECIMALS
from fieldfit._tasks.classification.labels import LabelledImages, subset
from fieldfit._tasks.classification.sheet import read_sample, write_sample
from fieldfit._tasks.registry import TASKS, place_model


def sample(
    request: ModelRequest, images: Listing, count: int, command: Sequence[str], out: OutputFolder
) -> DataFrame:
    model = load_model(request)
    TASKS[model.task].for_model(model, InferenceOptions()).check_supports("measuring")
    out.begin()
    table = write_sample(out.staging, model, images, count, command)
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
    other = None if options.against is None else _rival(options.against, model, inference)
    labelled = (
        read_sample(options.labels, listing, model.classes)
        if options.labels
        else task.list_labelled(images, model.classes, "val")
    )
    if isinstance(labelled, LabelledImages):
        labelled = _untaught(labelled, [model, other] if other else [model], options.measures)
    card = task.evaluate(model, labelled)
    _warn_of_order(card)
    scores = card.summary()
    if other is not None:
        scores["against"] = _difference(card, other, labelled.listing, inference)
    if options.precision is not None:
        confidence, predicted, truth = card.by_image()
        scores["threshold"] = precise_threshold(
            confidence.round(DECIMALS), predicted == truth, options.precision, options.certainty
        )
    if options.report is not None:
        from fieldfit._report.score_page import write_score_page

        write_score_page(Path(options.report), card, task.unit, request.name, listing.where)
    return scores


def _rival(request: ModelRequest, model: Model, inference: InferenceOptions) -> Model:
    other = load_model(request)
    place_model(other, inference).check_supports("measuring")
    if all(match_class(name, model.classes) is None for name in other.classes):
        raise InputError(
            f"--against {request.name} has none of the model's classes, only "
            f"{listed(other.classes)}. Compare models of the same classes."
        )
    return other


def _untaught(labelled: LabelledImages, models: Sequence[Model], drops: bool) -> LabelledImages:
    """Images whose labels taught a model would flatter it."""
    taught = np.any([taught_among(model, labelled.listing) for model in models], axis=0)
    if not (count := int(taught.sum())):
        return labelled
    if not drops:
        log.warning(
            f"The model learnt the labels of {count:,} of these images, which flatters it. Give "
            "other images, or give their labels as --labels to have those left out."
        )
        return labelled
    if (labelled.labels[~taught] == NO_CLASS).all():
        raise InputError(
            "Every one of these labels taught the model, so none can also judge it. Label a sheet "
            "from fieldfit sample."
        )
    log.warning(f"Left out {count:,} of the images, whose labels taught the model.")
    return subset(labelled, np.flatnonzero(~taught))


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
