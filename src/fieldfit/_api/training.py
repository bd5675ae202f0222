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
    """Train a source model on labelled images, and save it to the folder `out`.

    Class folders give a classifier; a folder with `images/` and `masks/` gives a segmenter. A
    tenth of the images is held out to pick the epoch.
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
    """Adapt a copy of `model` to unlabelled `images`, and write the run to the folder `out`.

    `prior` is a file, or a dict such as `{"ok": {"min": 0.85}}`. `method` is a name, or a function
    that returns a `fieldfit.parts.Recipe`, and `settings` are its keywords. `guide` names the
    pretrained model that helps `auto` to label, or is `"none"`. If it reads text, `describe` gives
    better words than the classes' names, as a file or a dict. `source` holds labelled images from
    training. `labels` are true labels of some of `images`: a table with `path` and `label`, a dict
    from path to class, or a list of those. A segmenter takes a folder of masks, or an export of
    CVAT or Label Studio. `only_classes` names the classes that these images can show, and the model
    loses its other outputs. `add_classes` names classes that it lacks, and that `labels` teach it.

    `interactive` opens a page that asks for up to `budget` labels, and then trains. `ask` does so
    without a page: it gets an image's path, and gives its class, `"none"`, or None to skip it.

    `student` is the network that is returned: `"same"` for the model's own, `"guide"` for the guide
    with a linear head, or an architecture as for `train`.

    Confidences are calibrated unless another method is named; `calibrate` decides it either way.
    `train` is `"head"`, as with `freeze_backbone`, `"last"` for the last stage too, `"all"`, or
    `"auto"` to choose by the model and the hardware. Features stay in the user's cache folder,
    unless `cache` is false. Nothing else is kept without `out`. `load` describes the options that
    say how to open the model.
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
