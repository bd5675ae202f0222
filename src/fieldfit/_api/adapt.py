"""`fieldfit adapt`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from fieldfit._api.command_line import repeating_command
from fieldfit._api.options import Running, Training
from fieldfit._core.files import PathLike
from fieldfit._core.model_request import ModelRequest
from fieldfit._core.output_folder import OutputFolder
from fieldfit._core.preprocessing import PreprocessingOptions
from fieldfit._data.listing import Listing, list_images

if TYPE_CHECKING:
    from fieldfit._api.run import Run


@dataclass(frozen=True)
class AdaptRequest:
    model: ModelRequest
    target: Listing
    method: str | Callable[..., Any] | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    prior: Any = None
    tolerance: float = 0.1
    source: Any = None
    calibrate: bool | None = None
    command: str = ""
    training: Training = field(default_factory=Training)
    running: Running = field(default_factory=Running)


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
    source: Any = None,
    calibrate: bool | None = None,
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
    arch: str | None = None,
    classes: PathLike | Sequence[str] | None = None,
    head: str | None = None,
    trust_pickle: bool = False,
    image_size: int | str | Sequence[int] | None = None,
    resize: str | None = None,
    mean: float | str | Sequence[float] | None = None,
    std: float | str | Sequence[float] | None = None,
    augment: str | Sequence[str] | None = None,
    resume: bool = False,
    overwrite: bool = False,
) -> "Run":
    """Adapt a copy of `model` to unlabelled `images`, and write the run to the folder `out`.

    `prior` is a file, or a dict such as `{"ok": {"min": 0.85}}`. `method` is a name, or a
    function that returns a `fieldfit.parts.Recipe`, and `settings` are its keywords. `guide` names
    the pretrained model that helps `auto` to label, or is `"none"`. `source` holds labelled
    images from training. Confidences are calibrated unless another method is named; `calibrate`
    decides it either way. Without `out`, nothing is kept on disk.
    """
    command = repeating_command(adapt, locals())
    options = PreprocessingOptions(image_size, resize, mean, std, augment)
    request = AdaptRequest(
        ModelRequest(model, arch, classes, head, trust_pickle=trust_pickle, options=options),
        list_images(images),
        method,
        {**(settings or {}), **({} if guide is None else {"guide": str(guide)})},
        prior,
        tolerance,
        source,
        calibrate,
        command,
        Training(epochs, batch_size, rate, optimiser, freeze_backbone, seed, bfloat16),
        Running(device, batch_size, test_scales, test_flip),
    )
    if out is None:
        from fieldfit._api.adapting import adapt_in_memory

        return adapt_in_memory(request)
    inputs = [model, images, prior, source, classes]
    with OutputFolder(out, overwrite=overwrite, resume=resume, inputs=inputs) as folder:
        from fieldfit._api.adapting import adapt_into

        return adapt_into(folder, request)
