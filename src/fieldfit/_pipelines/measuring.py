"""The work of `sample` and `evaluate`: how accurate a model is at a site."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pandas import DataFrame

from fieldfit._assess.decisions import (
    gate,
    requirements,
    site_scores,
    threshold_for_precision,
    thresholds_for_recall,
)
from fieldfit._assess.metrics import Scorecard
from fieldfit._core.errors import InputError, listed
from fieldfit._core.options import (
    EvaluateOptions,
    InferenceOptions,
    ModelRequest,
    WeightsFile,
)
from fieldfit._core.output_folder import OutputFolder
from fieldfit._core.progress import log
from fieldfit._core.sharing import shareable
from fieldfit._data.decoding import decode
from fieldfit._data.listing import Listing
from fieldfit._engine.devices import explaining_memory_errors
from fieldfit._models.inputs import check_standardising
from fieldfit._models.loading import load_like, load_model
from fieldfit._models.model import Model, readout_of, with_history
from fieldfit._runs.history import read_history, taught_among
from fieldfit._tables.class_names import match_class
from fieldfit._tables.class_rates import class_index
from fieldfit._tables.labels import NO_CLASS
from fieldfit._tasks.base import LabelledSet
from fieldfit._tasks.classification.sheet import chances_of_drawing
from fieldfit._tasks.registry import place_model

if TYPE_CHECKING:
    from fieldfit._web.score_page import MistakenImage

_MOST_SKIPPED = 0.05


def sample(
    request: ModelRequest,
    images: Listing,
    count: int | None,
    more_of: str | None,
    out: OutputFolder,
) -> DataFrame:
    model = load_model(request)
    model = with_history(model, read_history(model))
    task, chances = place_model(model, InferenceOptions()), None
    if more_of is not None:
        task.check_supports("--more-of")
        label, readout = class_index(more_of, model.classes, "more-of"), readout_of(model)
        check_standardising(model, images, request.name)
        names, rows = task.by_image(
            model, images, lambda x: readout.log_probabilities(x)[:, [label]]
        )
        chances = dict(
            zip(names, chances_of_drawing(rows[:, 0].double().exp().numpy()), strict=True)
        )

    out.begin()
    table = task.write_sheet(
        out.staging, model, images, count, chances, partial(_taught, model, images)
    )
    out.commit()
    return table


def _taught(model: Model, images: Listing, place: int) -> bool:
    return bool(taught_among(model, images.part([place]))[0])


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
    for option in ("precision", "recall", "require"):
        if getattr(options, option):
            task.check_supports(f"--{option}")
    check_standardising(model, listing, request.name)
    recalls = {class_index(name, model.classes, "recall"): r for name, r in options.recall.items()}
    required = requirements(options.require, model.classes)
    other = None if options.against is None else _rival(options.against, model, listing, inference)
    labelled: LabelledSet
    if options.labels:
        labelled, random, skipped = task.read_sheet(
            options.labels, listing, model, partial(_taught, model, listing)
        )
        _check_random(random, skipped, len(labelled.listing.names), options, listing.where)
    else:
        labelled, random, skipped = task.list_labelled(images, model.classes, "val"), True, 0
    labelled = _untaught(labelled, [model, other] if other else [model])

    card = task.evaluate(model, labelled, list(recalls))
    _warn_of_order(card)
    scores = site_scores(card, random, skipped)
    if other is not None:
        scores["against"] = place_model(other, inference).difference(card, other, labelled)
    if options.precision is not None:
        scores["threshold"] = threshold_for_precision(card, options.precision, options.certainty)
    if recalls:
        scores["recall"] = thresholds_for_recall(card, recalls, options.certainty)
    if required:
        scores |= gate(scores, required)
    if options.report is not None:
        from fieldfit._web.score_page import Scored, write_score_page

        own, site, rival = map(shareable, (request.name, listing.where, _name(options.against)))
        mistakes = _mistakes(card, labelled.listing, model) if card.places else []
        write_score_page(
            Path(options.report), Scored(card, scores, task.unit, own, site, rival, mistakes)
        )
    return scores


def _name(model: ModelRequest | WeightsFile | None) -> str:
    return str(model.path) if isinstance(model, WeightsFile) else model.name if model else ""


def _mistakes(card: Scorecard, images: Listing, model: Model) -> list["MistakenImage"]:
    """The surest first. Only those that are shown are read again."""
    from fieldfit._web.score_page import MistakenImage

    def pixels(place: int) -> np.ndarray:
        return np.asarray(decode(images.fetch(place), 3, 64, model.preprocessing.pixel_range).image)

    confidence, predicted, truth = card.by_image()
    wrong = np.flatnonzero((predicted != truth) & (truth != NO_CLASS))
    return [
        MistakenImage(
            images.shown_names[card.places[i]],
            int(truth[i]),
            int(predicted[i]),
            float(confidence[i]),
            partial(pixels, card.places[i]),
        )
        for i in wrong[np.argsort(-confidence[wrong], kind="stable")].tolist()
    ]


def _check_random(
    random: bool, skipped: int, labels: int, options: EvaluateOptions, where: str
) -> None:
    problem = f"The labels are not a sheet that fieldfit sample has drawn from {where}"
    way_out = (
        "Label such a sheet. If you drew these images at random yourself, give their table, or "
        "frames with their masks, as IMAGES, without --labels."
    )
    if not random and options.promises:
        raise InputError(f"{problem}, so they can promise nothing about it. {way_out}")
    if not random:
        log.warning(f"{problem}, so the figures are of these images alone. {way_out}")
    elif options.promises and skipped > _MOST_SKIPPED * labels:
        raise InputError(
            f"{skipped:,} rows of the sheet have no label. If they are the hard ones, a promise "
            "from the others would fail. Label them too."
        )


def _rival(
    given: ModelRequest | WeightsFile, model: Model, images: Listing, inference: InferenceOptions
) -> Model:
    other = load_like(model, given) if isinstance(given, WeightsFile) else load_model(given)
    if type(place_model(other, inference)) is not type(place_model(model, inference)):
        raise InputError(
            f"--against {_name(given)} serves {other.task}. Compare models of one task."
        )
    check_standardising(other, images, _name(given))
    if all(match_class(name, model.classes) is None for name in other.classes):
        raise InputError(
            f"--against {_name(given)} has none of the model's classes, only "
            f"{listed(other.classes)}. Compare models of the same classes."
        )
    return other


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
