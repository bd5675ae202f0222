"""Bringing an image to a model's input size."""

import math
from collections.abc import Callable

import numpy as np
from PIL import Image

from fieldfit._core.preprocessing import Preprocessing
from fieldfit._data.rasters import UnreadableImage

Fit = Callable[[Image.Image, Preprocessing], np.ndarray]
_LONGEST_STRIP = 32  # in inputs laid end to end


def needed_side(preprocessing: Preprocessing) -> int | None:
    """How finely an image has to be decoded. None where it keeps its size."""
    return None if preprocessing.resize == "none" else max(preprocessing.size)


def fit_image(image: Image.Image, preprocessing: Preprocessing) -> np.ndarray:
    """The centre crop with its margin, as H × W × C."""
    wide, tall = resized = _resized_size(image, preprocessing)
    (height, width), (above, beside) = preprocessing.size, preprocessing.margin
    whole = math.floor if preprocessing.rounds_down else round
    top, left = whole((tall - height) / 2), whole((wide - width) / 2)
    box = left - beside, top - above, left + width + beside, top + height + above
    if _is_strip(resized, preprocessing):  # so only the part that is kept is enlarged
        x, y = image.width / wide, image.height / tall
        part = box[0] * x, box[1] * y, min(box[2] * x, image.width), min(box[3] * y, image.height)
        image = image.resize((box[2] - box[0], box[3] - box[1]), _filter(preprocessing), part)
    else:
        image = image.resize(resized, _filter(preprocessing)).crop(box)
    return np.atleast_3d(np.asarray(image))


def fit_prepared(image: Image.Image, preprocessing: Preprocessing) -> np.ndarray:
    """An image that the user's transform has brought to the input's size is not cropped again."""
    if image.size[::-1] != preprocessing.size:
        return fit_image(image, preprocessing)
    margins = [(side, side) for side in (*preprocessing.margin, 0)]
    return np.pad(np.atleast_3d(np.asarray(image)), margins, "reflect")


def fit_frame(image: Image.Image, preprocessing: Preprocessing) -> np.ndarray:
    """A segmenter's frame is never cropped, since every pixel needs a label."""
    if preprocessing.resize != "none":
        resized = _resized_size(image, preprocessing)
        if _is_strip(resized, preprocessing) and resized[0] > image.width:
            raise UnreadableImage("too narrow to enlarge", "Give --resize none.")
        image = image.resize(resized, _filter(preprocessing))
    return np.atleast_3d(np.asarray(image))


def _resized_size(image: Image.Image, preprocessing: Preprocessing) -> tuple[int, int]:
    """(width, height), as Pillow takes it."""
    height, width = (math.floor(side / preprocessing.crop_share) for side in preprocessing.size)
    if preprocessing.resize != "crop":
        return width, height
    if image.width * height > image.height * width:
        return height * image.width // image.height, height
    return width, width * image.height // image.width


def _is_strip(size: tuple[int, int], preprocessing: Preprocessing) -> bool:
    return math.prod(size) > _LONGEST_STRIP * math.prod(preprocessing.size)


def _filter(preprocessing: Preprocessing) -> Image.Resampling:
    return Image.Resampling[preprocessing.interpolation.upper()]
