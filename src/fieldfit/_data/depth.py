"""Values of more than 8 bits: which of them are black and white, decided once for a set."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fieldfit._core.preprocessing import PixelRange
from fieldfit._core.progress import log
from fieldfit._data.rasters import UnreadableImage

UNIT: PixelRange = (0.0, 1.0)
_USUAL_BITS = (8, 10, 12, 14, 16)
_OVERSHOOT = 0.1  # of a range; resampling and calibration leave floats a little outside theirs
_SAMPLED_VALUES = 10_000
_TAIL = 0.005
_HOT_VALUES = 12  # in an image, and one more for each 10,000 of its values
_STRAY_FILES, _FEWEST_FILES = 0.05, 5


class Levels(NamedTuple):
    """Of one image: its extremes but for hot pixels, and the bounds of nearly all its values."""

    is_float: bool
    least: float
    most: float
    low: float
    high: float


def levels_of(values: np.ndarray, peak: int | None) -> Levels:
    is_float = values.dtype.kind == "f"
    usable = np.isfinite(values) if is_float else values != np.iinfo(values.dtype).max
    if is_float or usable.mean() > 1 - _TAIL:  # a camera marks stuck pixels with the largest value
        values = values[usable]
    if not (values := values.ravel()).size:
        raise UnreadableImage("holds no finite value")
    low, high = np.quantile(
        values[:: 1 + values.size // _SAMPLED_VALUES].astype(float), (_TAIL, 1 - _TAIL)
    )
    hot = min(_HOT_VALUES + values.size // _SAMPLED_VALUES, values.size // 16)
    most = np.partition(values, -1 - hot)[-1 - hot]
    return Levels(is_float, float(values.min()), float(peak or most), low, high)


def stray_images(images: Mapping[int, Levels]) -> dict[int, UnreadableImage]:
    """A few files that need more bits than all others must not darken those, nor be cut off."""
    whites = {place: fitting_range([each])[1] for place, each in images.items()}
    whites = {place: white for place, white in whites.items() if white != UNIT[1]}
    if len(whites) < _FEWEST_FILES:
        return {}
    ranked = sorted(whites.values())
    usual = ranked[-1 - math.ceil(len(ranked) * _STRAY_FILES)]
    way_out = f"Give the value of white, as --pixel-range {usual:g} or {ranked[-1]:g}."
    error = UnreadableImage(f"brighter than {usual:g}, which holds all others", way_out)
    return {place: error for place, white in whites.items() if white > usual}


def signed_images(images: Mapping[int, Levels]) -> dict[int, UnreadableImage]:
    """Zero is black, so negative values need the user's range."""
    least = min((each.least for each in images.values()), default=0)
    most = max((each.most for each in images.values()), default=1)
    way_out = f"Say which are black and white, as --pixel-range={least:g},{most:g}."
    return {
        place: UnreadableImage("holds negative values", way_out)
        for place, each in images.items()
        if each.least < -_OVERSHOOT * max(each.most, 1) * each.is_float
    }


def fitting_range(images: Sequence[Levels]) -> PixelRange:
    """That of the smallest usual bit depth that holds every value."""
    if all(each.is_float and each.most <= 1 + _OVERSHOOT for each in images):
        return UNIT
    needed = int(max(0, *(each.most for each in images))).bit_length()
    return 0.0, 2.0 ** next((bits for bits in _USUAL_BITS if bits >= needed), needed) - 1


def eight_bit(values: np.ndarray, pixel_range: PixelRange) -> np.ndarray:
    low, high = pixel_range
    scaled = np.nan_to_num(values.astype(np.float32), copy=False, nan=low).clip(low, high)
    return ((scaled - low) * (255 / (high - low))).round().astype(np.uint8)


def report_range(where: str, images: Sequence[Levels], used: PixelRange, guessed: bool) -> None:
    """Say what was guessed, and where the range does not suit the images, whoever chose it."""
    (black, white), lows, highs = used, *np.array([(each.low, each.high) for each in images]).T
    margin = _OVERSHOOT * (white - black)
    text = f"{where}: files of more than 8 bits ({len(images)}) are read with {black:g} as black "
    text += f"and {white:g} as white."
    if ((lows < black - margin) | (highs > white + margin)).any():
        log.warning(
            f"{text} Their values run from {lows.min():g} to {highs.max():g}, so some are cut "
            "off. If that is not meant, give another --pixel-range."
        )
    elif (high := np.quantile(highs, 0.75)) - (low := np.quantile(lows, 0.25)) < (
        white - black
    ) / 8:
        log.warning(
            f"{text} Most use only {low:g} to {high:g}, and so are nearly black, or flat. If that "
            "is not how the model learnt them, give --pixel-range."
        )
    elif guessed and used != UNIT:
        log.warning(f"{text} If the model was trained on another scale, give --pixel-range.")
    elif not guessed:
        log.info(text)
