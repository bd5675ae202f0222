"""One mask's file as an image that lies on its frame."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_gradient_magnitude, maximum_filter, minimum_filter

from fieldfit._core.errors import InputError
from fieldfit._core.task import IGNORED
from fieldfit._data.decoding import decode
from fieldfit._data.rasters import UnreadableImage, orientation_of, read_raster, turned

_MIDDLE, _MOST_TINT = 128, 32
_COMPARED_FRAMES, _COMPARED_SIDE, _CLEARLY_BETTER = 8, 256, 1.25


def read_mask(path: Path) -> Image.Image:
    try:
        raster = read_raster(path)
    except UnreadableImage as error:
        raise InputError(f"The mask {path} cannot be read: {error}. Replace it.") from error
    mask = raster.pixels
    if isinstance(mask, np.ndarray):
        values = mask[..., :3] if mask.shape[2] > 2 else mask[..., 0]
        if len(strays := values[(values != values.clip(0, IGNORED).round())]):
            raise InputError(f"{path} holds the value {strays[0]}. Save class indices, 0 to 255.")
        mask = Image.fromarray(values.astype(np.uint8))
    if (
        "A" in mask.getbands()
        and not mask.getchannel("A").getcolors(1)
        and mask.convert("RGB").getcolors(1)
    ):
        mask = mask.getchannel("A")  # as a drawing tool saves strokes of one colour
    return raster.upright(mask)


def sharpened(mask: Image.Image) -> Image.Image:
    """A black-and-white mask without the greys that JPEG or resizing left. Others stay as they are.

    Those greys lie on edges, where a third value would fill areas.
    """
    if (
        mask.mode not in ("L", "RGB", "RGBA")
        or np.ptp(np.asarray(mask.convert("RGB")), 2).max() >= _MOST_TINT
    ):
        return mask
    grey = np.asarray(mask.convert("L"))
    between, flat = (grey > 0) & (grey < 255), maximum_filter(grey, 5) == minimum_filter(grey, 5)
    smeared = len(np.unique(grey)) > 3 and grey.max() >= _MIDDLE
    if not smeared or (between & flat).sum() > between.sum() / 10:
        return mask
    return Image.fromarray(np.where(grey >= _MIDDLE, 255, 0).astype(np.uint8))


def turns_of_masks(
    frames: Sequence[Any], masks: Callable[[int], Image.Image], paths: Sequence[Path]
) -> list[int]:
    """For each frame, the EXIF orientation that its mask needs too. 1 is none.

    Some tools draw on a photo as it is shown, and others on its stored pixels. The masks' sizes or
    their edges say which.
    """
    turns = [orientation_of(frame) for frame in frames]
    doubtful = [i for i, turn in enumerate(turns) if turn != 1 and orientation_of(paths[i]) == 1]
    fits = np.zeros(2)  # as they are, and turned
    for index in doubtful[:_COMPARED_FRAMES]:
        with suppress(UnreadableImage):
            frame, mask = decode(frames[index], 3, None).image, masks(index)
            fits += [_fit(frame, each) for each in (mask, turned(mask, turns[index]))]
    if fits.any() and fits.max() < _CLEARLY_BETTER * fits.min():
        raise InputError(
            f"{frames[doubtful[0]]} is turned by its EXIF orientation, and nothing shows whether "
            f"{paths[doubtful[0]]} was drawn before or after that. If after, turn the frames for "
            "good: mogrify -auto-orient. If before, drop the tag: exiftool -Orientation=."
        )
    wanted = set(doubtful) if fits[1] > fits[0] else set()
    return [turn if index in wanted else 1 for index, turn in enumerate(turns)]


def _fit(frame: Image.Image, mask: Image.Image) -> float:
    """How much sharper the frame is along the mask's edges than elsewhere. 0 for another size."""
    if mask.size != frame.size:
        return 0.0
    frame = frame.copy()
    frame.thumbnail((_COMPARED_SIDE, _COMPARED_SIDE))
    values = np.atleast_3d(np.asarray(mask.resize(frame.size, Image.Resampling.NEAREST)))
    edges = (maximum_filter(values, (3, 3, 1)) != minimum_filter(values, (3, 3, 1))).any(2)
    bands = [np.asarray(band, float) for band in frame.split()]
    sharpness = np.sum([gaussian_gradient_magnitude(band, 1) for band in bands], axis=0)
    return float(sharpness[edges].mean() / (sharpness.mean() + 1e-6)) if edges.any() else 0.0
