"""`fieldfit train`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from fieldfit._api.options import Running, Training
from fieldfit._core.class_list import read_class_list
from fieldfit._core.files import PathLike
from fieldfit._core.output_folder import OutputFolder
from fieldfit._core.preprocessing import PreprocessingOptions
from fieldfit._data.class_labels import LabelledImages, list_labelled
from fieldfit._data.layouts import LabelledFrames, holds_masks, list_frames, refuse_parent_of_frames

if TYPE_CHECKING:
    from fieldfit._models.model import Model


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
    image_size: int | str | Sequence[int] | None = None,
    resize: str | None = None,
    mean: float | str | Sequence[float] | None = None,
    std: float | str | Sequence[float] | None = None,
    augment: str | Sequence[str] | None = None,
    resume: bool = False,
    overwrite: bool = False,
) -> "Model":
    """Train a source model on labelled images, and save it to the folder `out`.

    Class folders give a classifier; a folder with `images/` and `masks/` gives a segmenter. A
    tenth of the images is held out to pick the epoch.
    """
    training = Training(epochs, batch_size, rate, optimiser, freeze_backbone, seed, bfloat16)
    running = Running(device, batch_size)
    options = PreprocessingOptions(image_size, resize, mean, std, augment)
    labelled: LabelledImages | LabelledFrames
    if holds_masks(images):
        labelled = list_frames(images, classes)
    else:
        refuse_parent_of_frames(images)
        labelled = list_labelled(
            images, None if classes is None else read_class_list(classes).names
        )
    with OutputFolder(out, overwrite=overwrite, resume=resume, inputs=[images, classes]) as folder:
        from fieldfit._api.training import train_into

        return train_into(folder, labelled, arch, pretrained, options, training, running)
