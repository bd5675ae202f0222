"""transformers' image processors, as a `Preprocessing` and back.

Each family of processors gives its own meaning to `size` and `crop_pct`, and some rescale twice or
swap the channels. So a processor is measured, on plain colours and ramps, and its settings are not
read.
"""

import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from PIL import Image

from fieldfit._core.files import read_json
from fieldfit._core.preprocessing import Preprocessing
from fieldfit._core.task import CLASSIFICATION, SEGMENTATION
from fieldfit._data.fitting import fit_frame, fit_image
from fieldfit._models.model import Model

PROCESSOR = "preprocessor_config.json"
JOINT_PROCESSOR = "processor_config.json"  # of images and text, with the images' part inside
_HEIGHT, _WIDTH = 768, 1024
_GENERAL_PROCESSORS = {CLASSIFICATION: "BitImageProcessor", SEGMENTATION: "BeitImageProcessor"}
_MOST_DIFFERENCE = 0.03  # on average, in pixels from 0 to 1


def processor_text(folder: Path) -> str | None:
    """The settings of the folder's image processor, as a file of their own would hold them."""
    joint = read_json(folder / JOINT_PROCESSOR) if (folder / JOINT_PROCESSOR).exists() else {}
    if "image_processor" in joint:
        return json.dumps(joint["image_processor"])
    return (folder / PROCESSOR).read_text("utf-8") if (folder / PROCESSOR).exists() else None


def reduces_labels(text: str | None) -> bool:
    settings = json.loads(text or "{}")
    return bool(settings.get("do_reduce_labels", settings.get("reduce_labels")))


class Measured(NamedTuple):
    """It is not `copied` where the preprocessing only comes near what was measured."""

    preprocessing: Preprocessing
    blue_first: bool = False
    copied: bool = True


def measure_processor(processor: Any, channels: int) -> Measured:
    if patches := getattr(processor, "max_num_patches", None):  # NaFlex, which gives no image
        side = math.isqrt(patches) * processor.patch_size
        mean, std = tuple(processor.image_mean), tuple(processor.image_std)
        return Measured(Preprocessing((side, side), mean=mean, std=std), copied=False)
    return measure_transform(
        lambda image: processor(images=image, return_tensors="pt")["pixel_values"][0],
        channels,
        Image.Resampling(getattr(processor, "resample", 2)).name.lower(),
        getattr(processor, "do_resize", True),
    )


def measure_transform(
    transform: Callable[[Image.Image], Any], channels: int, interpolation: str, resizes: bool = True
) -> Measured:
    """`transform` gives a tensor of C × H × W."""

    def processed(image: Image.Image) -> np.ndarray:
        return transform(image)[:channels].double().numpy()

    def run(pixels: Any) -> np.ndarray:
        return processed(_image(pixels, (_HEIGHT, _WIDTH), channels))

    black, white, red = run(0), run(255), run((255, 0, 0))
    height, width = black.shape[1:]
    low, high, lit = (plane[:, height // 2, width // 2] for plane in (black, white, red))
    blue_first = channels == 3 and bool(lit[2] > low[2] + (high[2] - low[2]) / 2)
    order = slice(None, None, -1 if blue_first else 1)
    statistics: dict[str, Any] = {
        "mean": tuple(round(float(v), 6) + 0.0 for v in (-low / (high - low))[order]),
        "std": tuple(float(f"{v:.6g}") for v in (1 / (high - low))[order]),
        "interpolation": interpolation,
    }
    if (height, width) == (_HEIGHT, _WIDTH) and not resizes:
        return Measured(Preprocessing(resize="none", **statistics), blue_first)

    def resized_side(line: np.ndarray) -> int:
        """A ramp climbs by its whole range over the resized side, whatever is then cut off."""
        middle = line[len(line) // 16 : -len(line) // 16]
        return round((high[0] - low[0]) * 256 / 255 / np.polyfit(range(len(middle)), middle, 1)[0])

    tall = resized_side(run(_ramp(_HEIGHT)[:, None, None])[0, :, width // 2])
    wide = resized_side(run(_ramp(_WIDTH)[None, :, None])[0, height // 2])
    keeps_proportions = abs(wide / tall - _WIDTH / _HEIGHT) < abs(wide / tall - width / height)
    share = min(height / tall, 1.0)
    if math.floor(height / share) < tall:  # rounding must not cost a pixel
        share = math.nextafter(share, 0)
    resize: Literal["crop", "squash"] = "crop" if keeps_proportions else "squash"
    measured = Preprocessing((height, width), resize, share, **statistics)
    upright = _image(_ramp(_WIDTH)[:, None, None], (_WIDTH, _HEIGHT), channels)
    given = (processed(upright)[0] - low[0]) / (high[0] - low[0])
    if uncut := given.shape != (height, width):  # its output has each image's own proportions
        measured = Preprocessing((height, height), "crop", **statistics)
    difference = _difference(given, upright, measured, uncut)
    return Measured(measured, blue_first, difference <= _MOST_DIFFERENCE)


def _image(pixels: Any, size: tuple[int, int], channels: int) -> Image.Image:
    frame = np.broadcast_to(pixels, (*size, 3)).astype(np.uint8)
    return Image.fromarray(frame).convert("L" if channels == 1 else "RGB")


def _difference(given: np.ndarray, image: Image.Image, used: Preprocessing, uncut: bool) -> float:
    """Between what the processor made of an image, and what fieldfit would."""
    own = Image.fromarray((fit_frame if uncut else fit_image)(image, used)[..., 0])
    above, beside = used.margin
    inner = beside, above, own.width - beside, own.height - above
    return float(np.abs(np.asarray(own.resize(given.shape[::-1], box=inner)) / 255 - given).mean())


def _ramp(length: int) -> np.ndarray:
    return np.arange(length) * 256 // length


def settings_for(model: Model) -> dict[str, Any]:
    """The model's own processor if it still holds, or else a general one that does the same."""
    origin, used = model._origin, model.preprocessing
    own = json.loads(origin.files.get(PROCESSOR, "{}"))
    fields = ("size", "resize", "crop_share", "interpolation", "mean", "std")
    if own and all(getattr(origin.described, name) == getattr(used, name) for name in fields):
        return own
    kind = _GENERAL_PROCESSORS[model.task]
    tall, wide = (math.floor(side / used.crop_share) for side in used.size)
    by_edge = used.resize == "crop"
    order = slice(None, None, -1 if origin.blue_first else 1)
    general = {"image_processor_type": kind} | (
        {"do_reduce_labels": True} if origin.reduces_labels else {}
    )
    return (own if own and origin.blue_first else general) | {
        "do_resize": used.resize != "none",
        "size": {"shortest_edge": max(tall, wide)} if by_edge else {"height": tall, "width": wide},
        "resample": Image.Resampling[used.interpolation.upper()].value,
        "do_center_crop": used.resize != "none",
        "crop_size": {"height": used.size[0], "width": used.size[1]},
        "do_convert_rgb": used.channels == 3,
        "do_rescale": True,
        "rescale_factor": 1 / 255,
        "do_normalize": True,
        "image_mean": used.mean[order],
        "image_std": used.std[order],
    }
