"""`fieldfit.load`: open any model that the commands take."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from fieldfit._core.files import PathLike
from fieldfit._core.model_request import ModelRequest
from fieldfit._core.preprocessing import PreprocessingOptions

if TYPE_CHECKING:
    from torch import nn

    from fieldfit._models.model import Model


def load(
    model: "PathLike | Model | nn.Module",
    *,
    arch: str | None = None,
    classes: PathLike | Sequence[str] | None = None,
    head: str | None = None,
    network: "nn.Module | None" = None,
    trust_pickle: bool = False,
    image_size: int | str | Sequence[int] | None = None,
    resize: str | None = None,
    mean: float | str | Sequence[float] | None = None,
    std: float | str | Sequence[float] | None = None,
) -> "Model":
    """Open a model, in eval mode on the CPU. A module that is passed in is copied, not changed.

    Args:
        model: A model folder, a run, a hub name, a weights file or a `torch.nn.Module`.
        arch: The architecture of a weights file, such as `resnet18` or `smp:Unet:resnet34`.
        classes: The class names in the order of the outputs, or a file with one a line.
        head: The layer that gives the logits, where a model has several.
        network: A module to put the weights into, for an architecture of your own.
        trust_pickle: Let a weights file run code as it is read.
        image_size: One side, or (height, width), in place of the model's own.
        resize: `squash`, `crop`, or for a segmenter `none`.
        mean: Subtracted from pixels that run from 0 to 1: one number, or one a channel.
        std: What those pixels are then divided by.
    """
    options = PreprocessingOptions(image_size, resize, mean, std)
    request = ModelRequest(model, arch, classes, head, network, trust_pickle, options)

    from fieldfit._models.loading import load_model

    return load_model(request)
