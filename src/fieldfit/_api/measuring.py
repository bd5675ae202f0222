"""`fieldfit.sample` and `evaluate`."""

import os
from collections.abc import Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from fieldfit._api.keywords import (
    ModelKeywords,
    model_request,
    several,
    stored_at,
    with_keywords,
)
from fieldfit._core.errors import InputError
from fieldfit._core.files import PathLike, check_output_file
from fieldfit._core.options import EvaluateOptions, InferenceOptions, ModelRequest, WeightsFile
from fieldfit._core.output_folder import OutputFolder
from fieldfit._data.listing import list_images
from fieldfit._tables.class_rates import ByClass, rates_by_name
from fieldfit._web.marker import check_replaceable_report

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
    more_of: str | None = None,
    overwrite: bool = False,
    **keywords: Unpack[ModelKeywords],
) -> "DataFrame":
    """Draw `count` of a site's images at random, for a person to label and `evaluate` to read.

    The folder `out` receives the table as `sample.csv`, and `label.html` to fill it in. The same
    images give the same sheet, and a larger `count` extends it.

    Args:
        more_of: A rare class. Images that the model finds like it are drawn more often, and
            `evaluate` corrects for that. Such a sheet must be labelled to its end.
    """
    if not (isinstance(count, Integral) and 1 <= count <= _MOST_SAMPLED):
        raise InputError(f"--count is {count!r}. Give a whole number from 1 to {_MOST_SAMPLED:,}.")
    request, listing = model_request(model, keywords), list_images(images)
    with OutputFolder(out, overwrite=overwrite, inputs=[stored_at(model), images]) as folder:
        from fieldfit._pipelines import measuring as pipeline

        return pipeline.sample(request, listing, count, more_of, folder)


@with_keywords
def evaluate(
    model: Any,
    images: Any,
    *,
    labels: Any = None,
    against: Any = None,
    precision: float | None = None,
    recall: ByClass = (),
    require: ByClass = (),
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
        recall: The share of a class to catch, as `{"defect": 0.95}`. The result's `recall` has for
            it the `threshold` that `predict` needs, or None, and the `false_alarms` from there.
        require: The least `accuracy`, or recall of a class, as `{"accuracy": 0.9, "defect": 0.8}`.
            The result's `met` says whether the lower end of each interval reaches it.
        certainty: The chance with which a threshold keeps its promise.
        report: An HTML page to write, with the mistakes and the confusion matrix.
    """
    request, rival = _both_models(model, against, keywords)
    tables = [] if labels is None else several(labels)
    rates = rates_by_name(recall, "recall"), rates_by_name(require, "require")
    options = EvaluateOptions(tables, rival, precision, certainty, report, *rates)
    inference = InferenceOptions(device, batch_size, test_scales, test_flip)
    listing = list_images(images)
    if report is not None:
        check_output_file(Path(report), overwrite, [model, images, request.classes, *tables])
        check_replaceable_report(Path(report))

    from fieldfit._pipelines import measuring as pipeline

    return pipeline.evaluate(request, images, listing, inference, options)


def _both_models(
    model: Any, against: Any, keywords: Mapping[str, Any]
) -> tuple[ModelRequest, ModelRequest | WeightsFile | None]:
    """The options that say how to open a model are for each weights file, or else the first."""
    first, second = (
        isinstance(m, str | os.PathLike) and Path(m).is_file() for m in (model, against)
    )
    trusting = {"trust_pickle": keywords.get("trust_pickle", False)}
    if second and not first:
        return model_request(model, trusting), WeightsFile(against, keywords)
    rival = None if against is None else model_request(against, keywords if second else trusting)
    return model_request(model, keywords), rival
