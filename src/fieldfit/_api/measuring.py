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
    count: int | None = None,
    more_of: str | None = None,
    overwrite: bool = False,
    **keywords: Unpack[ModelKeywords],
) -> "DataFrame":
    """Draw a random sheet of a site's images, for a person to label and evaluate to read.

    Args:
        out: The folder to write, with sample.csv and label.html, or for a segmenter frames/.
        count: The number of images. A larger one extends the same sheet. Default: 200, or 20
            frames.
        more_of: A rare class to draw more of. evaluate corrects for that, if the sheet is labelled
            to its end.

    Returns:
        The table in sample.csv.
    """
    if count is not None and not (isinstance(count, Integral) and 1 <= count <= _MOST_SAMPLED):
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
    """Score a model on labelled images.

    Args:
        images: Labelled images, or a folder with images/ and masks/. With labels, any images.
        labels: The sheet from sample, filled in, or its masks. Only those images are scored. May be
            repeated.
        against: Another model, to compare with on the same images.
        precision: Find the least confidence from which this share of labels is right, as 0.95.
        recall: CLASS=R, or in Python a dict. Find the threshold that catches this share of CLASS.
            May be repeated.
        require: accuracy=A, or CLASS=R for its recall. The command exits with status 3 unless the
            interval's lower end reaches it. May be repeated.
        certainty: The chance with which a threshold keeps its promise.
        report: An HTML page to write, with the mistakes and the confusion matrix.

    Returns:
        `n`, `accuracy` and its `interval`, `balanced_accuracy`, `ece`, `nll`, `brier`, `by_class`
        and `coverage`. A segmenter adds `miou`, `miou_interval` and `iou`; images of no class add
        `none`, `auroc` and `h_score`. The options add `against` (`accuracy` or `miou`,
        `difference`, `interval`, `verdict`), `threshold` (`min_confidence`, `coverage`, `accuracy`,
        `by_class`, `fewest_images`), `recall` (for each class, `threshold` and `false_alarms`), and
        `requirements` with `met`.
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
