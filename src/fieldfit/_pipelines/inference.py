"""The work of `predict`, `evaluate`, `uncertainty` and `export`, which train nothing."""

from functools import partial
from pathlib import Path
from typing import Any

from pandas import DataFrame

from fieldfit._assess.confidence import PARTS, uncertainty_parts
from fieldfit._core.errors import listed
from fieldfit._core.options import InferenceOptions, ModelRequest, PredictOptions
from fieldfit._core.progress import log
from fieldfit._data.listing import Listing
from fieldfit._engine.devices import explaining_memory_errors
from fieldfit._models.exporting import export_onnx
from fieldfit._models.loading import load_model
from fieldfit._models.model import readout_of
from fieldfit._tasks.registry import TASKS, place_model


@explaining_memory_errors()
def predict(
    request: ModelRequest, images: Listing, inference: InferenceOptions, options: PredictOptions
) -> DataFrame:
    model = load_model(request)
    task = place_model(model, inference)
    if options.scores:
        task.check_supports("--scores")
    if options.uncertainty_maps:
        task.check_supports("--uncertainty-maps")
    return task.predict(model, images, options)


@explaining_memory_errors()
def evaluate(
    request: ModelRequest, images: Any, where: str, inference: InferenceOptions, report: Path | None
) -> dict[str, Any]:
    model = load_model(request)
    task = place_model(model, inference)
    card = task.evaluate(model, task.list_labelled(images, model.classes, "val"))
    if other := card.likelier_order():
        pairs = listed((f"'{true}' is called '{said}'" for true, said in other[1]), most=4)
        log.warning(
            f"The classes may be in the wrong order: {pairs}. Renamed so, the balanced accuracy "
            f"would be {other[0]:.0%}. Check --classes, and how the labels are numbered."
        )
    if report is not None:
        from fieldfit._report.score_page import write_score_page

        write_score_page(report, card, task.unit, request.name, where)
    return card.summary()


def uncertainty(request: ModelRequest, images: Listing, inference: InferenceOptions) -> DataFrame:
    model = load_model(request)
    measure = partial(uncertainty_parts, readout=readout_of(model))
    names, parts = place_model(model, inference).by_image(model, images, measure)
    table = DataFrame(parts.numpy(), columns=PARTS)
    table.insert(0, "path", names)
    return table


def export(request: ModelRequest, path: Path, producer: str) -> None:
    model = load_model(request)
    task = TASKS[model.task].for_model(model, InferenceOptions())
    export_onnx(model, path, task.deployed_logits, producer)
