"""`fieldfit.predict`, `drift` and `uncertainty`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Unpack

from fieldfit._api.keywords import ModelKeywords, model_request, stored_at, with_keywords
from fieldfit._core.files import PathLike
from fieldfit._core.options import InferenceOptions, PredictOptions
from fieldfit._data.listing import list_images
from fieldfit._features.store import caching_features
from fieldfit._tables.class_rates import ByClass, rates_by_name

if TYPE_CHECKING:
    from pandas import DataFrame


@with_keywords
def predict(
    model: Any,
    images: Any,
    *,
    out: PathLike | None = None,
    scores: bool = False,
    uncertainty_maps: bool = False,
    min_confidence: float | None = None,
    threshold: ByClass = (),
    device: str = "auto",
    batch_size: int | None = None,
    test_scales: Sequence[float] = (1.0,),
    test_flip: bool = False,
    overwrite: bool = False,
    **keywords: Unpack[ModelKeywords],
) -> "DataFrame":
    """Label images: `path`, `label`, `confidence` and `uncertainty`, written to the CSV `out`.

    A classifier's table also has `unknown`, the chance that an image shows no class. It is empty
    unless `adapt` made the model.

    Under `min_confidence`, `label` is empty, and a segmenter's pixels are 255. With a `threshold`,
    such as `{"defect": 0.1}`, the label is that class just where its probability reaches it.

    With `scores`, the table has `path` and a probability for each class, which `rectify` reads.

    For a segmenter, `out` is a folder that receives a mask for each frame, and with
    `uncertainty_maps` a grey map for each in `uncertainty/`.
    """
    request = model_request(model, keywords)
    inference = InferenceOptions(device, batch_size, test_scales, test_flip)
    listing, inputs = list_images(images), [stored_at(model), images, request.classes]
    options = PredictOptions(
        out,
        scores,
        uncertainty_maps,
        overwrite,
        inputs,
        min_confidence,
        rates_by_name(threshold, "threshold"),
    )

    from fieldfit._pipelines import inference as pipeline

    return pipeline.predict(request, listing, inference, options)


@with_keywords
def drift(
    model: Any,
    images: Any,
    *,
    reference: Any = None,
    guide: PathLike | None = None,
    device: str = "auto",
    batch_size: int | None = None,
    **keywords: Unpack[ModelKeywords],
) -> dict[str, Any]:
    """Test whether `images` differ from those that a run or a trained model was made for.

    Any other model needs those images as `reference`. Gives `drifted`; `changed`, which is
    `"images"`, `"mix"`, `"new"` or None; `shift`, from 0 to 1; `p_value`; the numbers of scenes as
    `images` and `reference_images`; each class's `shares` before and now; the most `unusual` paths;
    and the `unusual_share`.

    Args:
        reference: The earlier images. A run, and a model from `train`, remember their own.
        guide: The pretrained model that notices new kinds of object, or `"none"`. By default it is
            the run's, or that of `adapt`.
    """
    request, inference = model_request(model, keywords), InferenceOptions(device, batch_size)
    listing, earlier = list_images(images), None if reference is None else list_images(reference)

    from fieldfit._pipelines import drift as pipeline

    with caching_features(True):
        return pipeline.drift(
            request, listing, earlier, inference, None if guide is None else str(guide)
        )


def uncertainty(
    model: Any, images: Any, *, device: str = "auto", batch_size: int | None = None
) -> "DataFrame":
    """`path`, and the Dirichlet's `vacuity`, `aleatoric` and `epistemic` parts, each 0 to 1.

    For a segmenter they are each frame's means. Open a bare weights file with `load` first.
    """
    arguments = model_request(model, {}), list_images(images), InferenceOptions(device, batch_size)

    from fieldfit._pipelines import inference as pipeline

    return pipeline.uncertainty(*arguments)
