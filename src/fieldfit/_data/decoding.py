"""From a file, an array or a tensor to an upright 8-bit image of the model's size."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from fieldfit._core.errors import InputError
from fieldfit._core.preprocessing import Preprocessing

MOST_PIXELS = 150_000_000


class UnreadableImage(Exception):
    """The file is no image, or only part of one. The message says which."""


@contextmanager
def opened(path: str | os.PathLike[str]) -> Iterator[Image.Image]:
    """Open a file, and refuse one past the pixel limit from its header alone."""
    too_large = InputError(
        f"{path} has more than {MOST_PIXELS:,} pixels, the limit. Scale it down, cut it into "
        "tiles, or move it away."
    )
    try:
        with Image.open(path) as image:
            if image.width * image.height > MOST_PIXELS:
                raise too_large
            yield image
    except Image.DecompressionBombError as error:
        raise too_large from error
    except InputError:
        raise
    except Image.UnidentifiedImageError as error:
        raise UnreadableImage("empty, or not an image") from error
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise UnreadableImage(getattr(error, "strerror", None) or str(error)) from error


def decode(item: Any, channels: int, needed: int | None) -> tuple[Image.Image, tuple[int, int]]:
    """The image and its full (height, width). A JPEG is decoded no finer than `needed` asks."""
    if not isinstance(item, str | os.PathLike):
        image = _plain(item if isinstance(item, Image.Image) else _from_array(item), channels)
        return image, (image.height, image.width)
    with opened(item) as image:
        width, height = image.size
        if needed is not None:
            image.draft(None, (3 * needed, 3 * needed))
        stored, upright = image.size, _plain(image, channels)
        return upright, (height, width) if upright.size == stored else (width, height)


def _plain(image: Image.Image, channels: int) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I") or image.mode == "F":
        image = _eight_bit(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("L" if channels == 1 else "RGB")


def _eight_bit(image: Image.Image) -> Image.Image:
    """Pillow's `convert` would clip these values, not scale them."""
    values = np.asarray(image, dtype=np.float32)
    top = 1 if image.mode == "F" else 65535
    if not 0 <= values.min() <= values.max() <= top:
        raise UnreadableImage(f"its values lie outside 0 to {top}")
    return Image.fromarray((values * (255 / top)).round().astype(np.uint8))


def _from_array(item: Any) -> Image.Image:
    is_tensor = hasattr(item, "detach")
    values = np.asarray(item.detach().cpu() if is_tensor else item)
    if is_tensor and values.ndim == 3 and values.shape[0] <= 4:
        values = values.transpose(1, 2, 0)
    if values.dtype.kind == "f" and 0 <= values.min() <= values.max() <= 1:
        values = (values * 255).round().astype(np.uint8)
    if values.ndim == 3 and values.shape[2] == 1:
        values = values[..., 0]
    if values.dtype != np.uint8 or not (values.ndim == 2 or values.shape[2:] in ((3,), (4,))):
        raise InputError(
            f"The data set holds {values.dtype} items of shape {values.shape}. Give images as "
            "Pillow's, as uint8 H × W × C arrays, or as tensors from 0 to 1 without Normalize."
        )
    return Image.fromarray(values)


def needed_side(preprocessing: Preprocessing) -> int | None:
    """How finely an image has to be decoded. None where it keeps its size."""
    return None if preprocessing.resize == "none" else max(preprocessing.size)


def fit_image(image: Image.Image, preprocessing: Preprocessing) -> np.ndarray:
    """The centre crop with its margin, as H × W × C."""
    image = _resized(image, preprocessing)
    (height, width), (above, beside) = preprocessing.size, preprocessing.margin
    whole = math.floor if preprocessing.rounds_down else round
    top, left = whole((image.height - height) / 2), whole((image.width - width) / 2)
    box = left - beside, top - above, left + width + beside, top + height + above
    return np.atleast_3d(np.asarray(image.crop(box)))


def fit_frame(image: Image.Image, preprocessing: Preprocessing) -> np.ndarray:
    """A segmenter's frame is never cropped, since every pixel needs a label."""
    if preprocessing.resize != "none":
        image = _resized(image, preprocessing)
    return np.atleast_3d(np.asarray(image))


def _resized(image: Image.Image, preprocessing: Preprocessing) -> Image.Image:
    height, width = (math.floor(side / preprocessing.crop_share) for side in preprocessing.size)
    if preprocessing.resize == "crop":
        if image.width * height > image.height * width:
            width = height * image.width // image.height
        else:
            height = width * image.height // image.width
    return image.resize((width, height), Image.Resampling[preprocessing.interpolation.upper()])
