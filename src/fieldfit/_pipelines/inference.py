"""The work of `predict`, `uncertainty` and `export`, which train nothing."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from pandas import DataFrame

from fieldfit._assess.confidence import PARTS, uncertainty_parts
from fieldfit._core.options import InferenceOptions, ModelRequest, PredictOptions
from fieldfit._data.listing import Listing
from fieldfit._engine.devices import explaining_memory_errors
from fieldfit._models.exporting import export_onnx
from fieldfit._models.inputs import check_standardising
from fieldfit._models.loading import load_model
from fieldfit._models.model import readout_of
from fieldfit._runs.history import read_history
from fieldfit._tasks.registry import TASKS, place_model


@explaining_memory_errors()
def predict(
    request: ModelRequest, images: Listing, inference: InferenceOptions, options: PredictOptions
) -> DataFrame:
    model = load_model(request)
    task = place_model(model, inference)
    check_standardising(model, images, request.name)
    if options.scores:
        task.check_supports("--scores")
    if options.uncertainty_maps:
        task.check_supports("--uncertainty-maps")
    if options.thresholds:
        task.check_supports("--threshold")
    return task.predict(model, images, replace(options, no_class=read_history(model).no_class))


def uncertainty(request: ModelRequest, images: Listing, inference: InferenceOptions) -> DataFrame:
    model = load_model(request)
    measure = partial(uncertainty_parts, readout=readout_of(model))
    check_standardising(model, images, request.name)
    names, parts = place_model(model, inference).by_image(model, images, measure)
    table = DataFrame(parts.numpy(), columns=PARTS)
    table.insert(0, "path", names)
    return table


def export(request: ModelRequest, path: Path, producer: str) -> None:
    model = load_model(request)
    task = TASKS[model.task].for_model(model, InferenceOptions())
    export_onnx(model, path, task.deployed_logits, producer)
