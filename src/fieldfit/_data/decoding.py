"""From a file, an array or a tensor to an upright 8-bit image, grey or RGB."""

import os
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from fieldfit._core.errors import InputError
from fieldfit._core.preprocessing import PixelRange
from fieldfit._data.depth import Levels, eight_bit, fitting_range, levels_of
from fieldfit._data.rasters import Raster, raster_of, read_raster

_OPAQUE = 250  # lossy files and background removers fall a little short of 255


class Decoded(NamedTuple):
    """`full_size` is (height, width). Only an image of more than 8 bits has `levels`."""

    image: Image.Image
    full_size: tuple[int, int]
    levels: Levels | None
    lost_a_band: bool


def decode(
    item: Any, channels: int, needed: int | None, pixel_range: PixelRange | None = None
) -> Decoded:
    """A JPEG is decoded no finer than `needed` asks. With no range, an image takes its own."""
    if isinstance(item, str | os.PathLike):
        raster = read_raster(item, needed and 3 * needed)
    else:
        raster = raster_of(item if isinstance(item, Image.Image) else _from_array(item))
    image, levels, lost_a_band = raster.pixels, None, False
    if isinstance(image, np.ndarray):
        image, levels = _from_bands(image, raster, pixel_range)
    if image.has_transparency_data:
        lost_a_band = "A" in image.getbands() and not (
            raster.may_be_transparent and _is_transparency(image)
        )
        if not lost_a_band:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
    image = raster.upright(image.convert("L" if channels == 1 else "RGB"))
    return Decoded(image, raster.upright_size, levels, lost_a_band)


def _from_bands(
    values: np.ndarray, raster: Raster, pixel_range: PixelRange | None
) -> tuple[Image.Image, Levels | None]:
    colour, extra = np.split(values, [3 if values.shape[2] > 2 else 1], axis=2)
    levels = None
    if values.dtype != np.uint8:
        levels = levels_of(colour, raster.peak)
        colour = eight_bit(colour, pixel_range or fitting_range([levels]))
        extra = eight_bit(extra, (0, float(extra.max(initial=1))))
    bands = np.dstack([255 - colour if raster.white_is_zero else colour, extra])
    return Image.fromarray(bands[..., 0] if bands.shape[2] == 1 else bands), levels


def _is_transparency(image: Image.Image) -> bool:
    """Tools store infrared or depth as alpha too. True alpha is mostly clear or solid.

    A cut-out has a solid inside, and strokes that lack one are drawn in a single colour.
    """
    counts = np.array(image.getchannel("A").histogram())
    clear, solid = counts[0], counts[_OPAQUE:].sum()
    if clear + solid < counts.sum() / 2:
        return False
    if solid > (counts.sum() - clear) / 10:
        return True
    pixels = np.asarray(image)
    ink = pixels[pixels[..., -1] > 0] if clear < counts.sum() else pixels.reshape(clear, -1)
    return bool((ink[:, :-1] == ink[0, :-1]).all())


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
