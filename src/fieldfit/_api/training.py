"""`fieldfit.train` and `adapt`."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Unpack

from fieldfit._api.keywords import (
    ModelKeywords,
    PreprocessingKeywords,
    model_request,
    repeating_command,
    several,
    stored_at,
    with_keywords,
)
from fieldfit._core.files import PathLike
from fieldfit._core.options import (
    GUIDE,
    SAME,
    USUAL_BUDGET,
    AdaptOptions,
    InferenceOptions,
    TrainingOptions,
    file_or_names,
)
from fieldfit._core.output_folder import OutputFolder
from fieldfit._core.preprocessing import PreprocessingOptions
from fieldfit._data.listing import list_images
from fieldfit._features.store import caching_features
from fieldfit._tasks.training_set import list_training_set

if TYPE_CHECKING:
    from fieldfit._models.model import Model
    from fieldfit._runs.run import Run


@with_keywords
def train(
    images: Any,
    *,
    out: PathLike,
    arch: str | None = None,
    classes: PathLike | Sequence[str] | None = None,
    pretrained: bool = True,
    freeze_backbone: bool = False,
    bfloat16: bool = False,
    epochs: int | None = None,
    batch_size: int | None = None,
    rate: float | None = None,
    optimiser: str | None = None,
    seed: int = 0,
    device: str = "auto",
    augment: str | Sequence[str] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    **keywords: Unpack[PreprocessingKeywords],
) -> "Model":
    """Train a source model on labelled images.

    Args:
        images: Labelled images, or a folder with images/ and masks/ for a segmenter.
        out: The model folder to write.
        arch: lenet, dtn, hybrid, a timm or transformers name, fpn or deeplabv2. Default:
            resnet18.a1_in1k, or fpn for masks.
        classes: A file of class names, in the order that the outputs shall have.
        pretrained: Start the backbone from its published weights.

    Returns:
        The `Model`.
    """
    options = TrainingOptions(epochs, batch_size, rate, optimiser, freeze_backbone, seed, bfloat16)
    options = options if freeze_backbone else replace(options, train="all")
    inference = InferenceOptions(device, batch_size)
    preprocessing = PreprocessingOptions(augment=augment, **keywords)
    labelled = list_training_set(images, classes := file_or_names(classes))
    with OutputFolder(out, overwrite=overwrite, resume=resume, inputs=[images, classes]) as folder:
        from fieldfit._pipelines import train as pipeline

        return pipeline.train(labelled, arch, pretrained, preprocessing, options, inference, folder)


@with_keywords
def adapt(
    model: Any,
    images: Any,
    *,
    out: PathLike | None = None,
    method: str | Callable[..., Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    prior: Any = None,
    tolerance: float = 0.1,
    guide: PathLike | None = None,
    describe: PathLike | Mapping[str, str] | None = None,
    source: Any = None,
    labels: Any = None,
    interactive: bool = False,
    ask: Callable[[str], Any] | None = None,
    budget: int = USUAL_BUDGET,
    only_classes: PathLike | Sequence[str] | None = None,
    add_classes: PathLike | Sequence[str] | None = None,
    student: PathLike = "same",
    calibrate: bool | None = None,
    train: str | None = "auto",
    freeze_backbone: bool = False,
    bfloat16: bool = False,
    epochs: int | None = None,
    batch_size: int | None = None,
    rate: float | None = None,
    optimiser: str | None = None,
    seed: int = 0,
    device: str = "auto",
    test_scales: Sequence[float] = (1.0,),
    test_flip: bool = False,
    augment: str | Sequence[str] | None = None,
    cache: bool = True,
    resume: bool = False,
    overwrite: bool = False,
    **keywords: Unpack[ModelKeywords],
) -> "Run":
    """Adapt a copy of a model to new images, with a few labels or none.

    Args:
        out: The run folder to write. In Python, nothing is written without it.
        interactive: Open a page that asks for labels one after another, then train.
        ask: In Python, the same loop without a page: a function from an image's path to its class,
            "none", or None to skip it. Every answer teaches.
        budget: The most labels to ask for.
        labels: True labels of some of the images, or for a segmenter masks. May be repeated. In
            Python, also a dict from path to class.
        student: The network to return: same (your own), guide (the guide with a linear head), or an
            architecture, as for train.
        train: head, last (the last stage too), all, or auto, which chooses by the model and the
            hardware.
        only_classes: The classes that this site can show, as NAME,NAME or a file. The model loses
            its other outputs.
        add_classes: Classes that the model lacks and that the labels teach it, as NAME,NAME or a
            file.
        guide: The pretrained model that helps to label, or none, which downloads nothing. Default:
            facebook/dinov2-small.
        describe: A table with class and description, for the labelling page and for a guide that
            reads text.
        source: The labelled training images. auto shows its guide a few of them; cbst and crst
            train on all.
        prior: A table of how common the classes are. In Python, also a dict.
        tolerance: The relative margin on each share of the prior.
        method: auto (the default), es, eks, shot, kshot, transda, e-transda, teacher, bn, cbst,
            crst, cbst-ebm, crst-ebm, or module:function.
        settings: Settings of the method: a dict, or on the command line --set gamma=0.2, which may
            be repeated.
        calibrate: Calibrate the confidences. Default: on for auto alone.
        cache: Keep the images' features in your cache folder, so that later runs are quick.

    Returns:
        A `Run`, with the `model`, its `path`, the `predictions`, and run.json's `verdict`,
        `reasons`, `warnings`, `estimate`, `measured` and `next_steps`.
    """
    arguments, tables = {**locals(), **keywords}, [] if labels is None else several(labels)
    arguments["model"] = stored_at(model)
    request, listing = model_request(model, keywords, augment=augment), list_images(images)
    options = AdaptOptions(
        method,
        {**(settings or {}), **({} if guide is None else {"guide": str(guide)})},
        prior,
        tolerance,
        source,
        tables,
        calibrate,
        repeating_command(adapt, arguments),
        TrainingOptions(
            epochs, batch_size, rate, optimiser, freeze_backbone, seed, bfloat16, train
        ),
        InferenceOptions(device, batch_size, test_scales, test_flip),
        only_classes,
        describe,
        str(student),
        add_classes,
        interactive,
        ask,
        budget,
    )
    inputs = [stored_at(model), images, prior, source, request.classes, only_classes, describe]
    inputs += [add_classes, None if options.student in (SAME, GUIDE) else student]
    folder = None
    if out is not None:
        folder = OutputFolder(out, overwrite=overwrite, resume=resume, inputs=[*inputs, *tables])
    with folder or nullcontext(), caching_features(cache):
        from fieldfit._pipelines import adapt as pipeline

        return pipeline.adapt(request, listing, options, folder)
