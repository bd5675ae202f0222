"""`fieldfit.predict`, `drift` and `uncertainty`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Unpack

from fieldfit._api.described import describe_shared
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
    """Label images.

    Args:
        out: The CSV file to write, or for a segmenter the folder of masks.
        scores: Give a probability for each class, which rectify reads.
        uncertainty_maps: For a segmenter, also write a grey map for each frame in uncertainty/.
        min_confidence: From 0 to 1. Under it, the label is left empty, or a pixel is 255.
        threshold: CLASS=P, or in Python a dict. The label is CLASS just where its probability
            reaches P. May be repeated.

    Returns:
        A table with `path`, `label`, `confidence`, `uncertainty` and `unknown`, which is empty
        unless `adapt` made the model.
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
    """Test whether new images differ from those that a model was made for. Needs no labels.

    Args:
        reference: The earlier images. A run, and a model from train, remember their own.
        guide: The pretrained model that notices new kinds of object, or none. Default: the run's,
            or that of adapt.

    Returns:
        `drifted`; `changed` (`images`, `mix`, `new` or None); `shift`; `p_value`; the numbers of
        scenes, as `images` and `reference_images`; each class's `shares` before and now; the most
        `unusual` paths; and the `unusual_share`.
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
    """Read a model's logits as a Dirichlet distribution. In Python only.

    Returns:
        `path`, `vacuity` (lack of evidence), `aleatoric` (ambiguity) and `epistemic`, each from 0
        to 1. For a segmenter they are a frame's means.
    """
    arguments = model_request(model, {}), list_images(images), InferenceOptions(device, batch_size)

    from fieldfit._pipelines import inference as pipeline

    return pipeline.uncertainty(*arguments)


describe_shared(uncertainty)
