"""Frames that show nothing: a covered lens, a dead sensor, or a flash that hid the scene."""

from collections.abc import Sequence

import numpy as np

from fieldfit._data.scenes import thumbnail

_ROUNDING, MOST_CONTRAST = 2, 8  # of 255
_FAINTER = 8  # than the set's vivid images, so that a set of faint images has no blank one
_NEARLY_AS_SURE = 0.9


def contrast(pixels: np.ndarray) -> int:
    """Between the brightest and the darkest part of an H × W × C image, in any channel."""
    return int(np.ptp(thumbnail(pixels), axis=(0, 1)).max())


def blank_among(contrasts: Sequence[int], confidence: np.ndarray) -> list[int]:
    """Those without contrast, unless the model is about as sure of their class as of any image's.

    Then they are plain surfaces that it has learnt.
    """
    most = np.clip(np.quantile(contrasts, 0.9) / _FAINTER, _ROUNDING, MOST_CONTRAST)
    plain = np.asarray(contrasts) < most
    usual = np.median(confidence[~plain]) if not plain.all() else 1.0
    if plain.any() and np.median(confidence[plain]) >= _NEARLY_AS_SURE * usual:
        return []
    return np.flatnonzero(plain).tolist()


def made_up_blanks(size: tuple[int, int], channels: int) -> np.ndarray:
    """N × H × W × C: greys and plain colours, each clean and with noise, and pure static."""
    random = np.random.default_rng(0)
    colours = [*([grey] * 3 for grey in (0, 12, 64, 128, 192, 255)), [0, 0, 255], [0, 135, 0]]
    plain = np.array(colours)[:, None, None, :channels] + np.zeros((*size, 1))
    static = random.uniform(0, 255, (1, *size, channels))
    frames = np.concatenate([plain, plain + random.normal(0, 4, plain.shape), static])
    return frames.round().clip(0, 255).astype(np.uint8)
