"""`fieldfit.sample` and `evaluate`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from fieldfit._api.keywords import (
    ModelKeywords,
    command_words,
    model_request,
    several,
    stored_at,
    with_keywords,
)
from fieldfit._core.errors import InputError
from fieldfit._core.files import PathLike, check_output_file
from fieldfit._core.options import EvaluateOptions, InferenceOptions, ModelRequest
from fieldfit._core.output_folder import OutputFolder
from fieldfit._data.listing import list_images
from fieldfit._report.marker import check_replaceable_report

if TYPE_CHECKING:
    from pandas import DataFrame

_MOST_SAMPLED = 2000  # the page holds their pictures


@with_keywords
def sample(
    model: Any,
    images: Any,
    *,
    out: PathLike,
    count: int = 200,
    overwrite: bool = False,
    **keywords: Unpack[ModelKeywords],
) -> "DataFrame":
    """Draw `count` of a site's images at random, for a person to label and `evaluate` to read.

    The folder `out` receives the table as `sample.csv`, and `label.html` to fill it in. The model
    only names the classes. The same images give the same sheet, and a larger `count` extends it.
    """
    if not (isinstance(count, Integral) and 1 <= count <= _MOST_SAMPLED):
        raise InputError(f"--count is {count!r}. Give a whole number from 1 to {_MOST_SAMPLED:,}.")
    request, listing = model_request(model, keywords), list_images(images)
    arguments = {"model": stored_at(model), "images": images, **keywords}
    command = command_words(evaluate, arguments, absolute=True)
    with OutputFolder(out, overwrite=overwrite, inputs=[stored_at(model), images]) as folder:
        from fieldfit._pipelines import measuring as pipeline

        return pipeline.sample(request, listing, count, command, folder)


@with_keywords
def evaluate(
    model: Any,
    images: Any,
    *,
    labels: Any = None,
    against: Any = None,
    precision: float | None = None,
    certainty: float = 0.95,
    report: PathLike | None = None,
    overwrite: bool = False,
    device: str = "auto",
    batch_size: int | None = None,
    test_scales: Sequence[float] = (1.0,),
    test_flip: bool = False,
    **keywords: Unpack[ModelKeywords],
) -> dict[str, Any]:
    """Score a model on labelled images, or on those that `labels` names. Rates are fractions.

    Gives `n`, `accuracy`, `balanced_accuracy`, `ece`, `nll`, `brier`, `by_class` and `coverage`;
    for a classifier also the accuracy's 95% `interval`; for a segmenter `miou` and `iou`, and `n`
    counts pixels. Images labelled `none` count in `coverage` and `threshold` alone, and add `none`,
    `auroc` and `h_score`.

    Args:
        labels: The sheet from `sample`, filled in. It takes the forms of `adapt`'s `labels`.
        against: Another model. The result's `against` has its `accuracy`, this model's lead as
            `difference` with its `interval`, and the `verdict` on this model.
        precision: The share of accepted labels that must be right. The result's `threshold` has the
            `min_confidence` that reaches it, or None, and the `coverage` and `accuracy` from there.
        certainty: The chance with which that threshold keeps its promise.
        report: An HTML page to write, with the reliability curve and the confusion matrix.
    """
    request, tables = model_request(model, keywords), [] if labels is None else several(labels)
    rival = None if against is None else _rival(against, request)
    options = EvaluateOptions(tables, rival, precision, certainty, report)
    inference = InferenceOptions(device, batch_size, test_scales, test_flip)
    listing = list_images(images)
    if report is not None:
        check_output_file(Path(report), overwrite, [model, images, request.classes, *tables])
        check_replaceable_report(Path(report))

    from fieldfit._pipelines import measuring as pipeline

    return pipeline.evaluate(request, images, listing, inference, options)


def _rival(against: Any, request: ModelRequest) -> ModelRequest:
    """The options that say how to open a model are the first one's, unless both are bare files."""
    files = [
        isinstance(m, str | os.PathLike) and Path(m).is_file() for m in (request.model, against)
    ]
    if all(files):
        return replace(request, model=against)
    if files[1]:
        raise InputError(
            f"--against {against} is a single file, and --arch and --classes describe the first "
            "model only. Swap the two models."
        )
    return model_request(against, {"trust_pickle": request.trust_pickle})
