"""Resizing a decoded image as its model's preprocessing says."""

import math

import numpy as np
from PIL import Image

from fieldfit._core.preprocessing import Preprocessing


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
