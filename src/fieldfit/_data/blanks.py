"""Frames that show nothing: a covered lens, a dead sensor, or a flash that hid the scene."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

_CELLS = 16  # along a side; each cell's mean is free of sensor noise
_ROUNDING, _MOST_CONTRAST = 2, 8  # of 255
_FAINTER = 8  # than the set's vivid images, so that a set of faint images has no blank one


def contrast(pixels: np.ndarray) -> int:
    """Between the brightest and the darkest part of an H × W × C image, in any channel."""
    image = Image.fromarray(pixels.squeeze(2) if pixels.shape[2] == 1 else pixels)
    cells = np.asarray(image.resize((_CELLS, _CELLS), Image.Resampling.BOX))
    return int(np.ptp(cells, axis=(0, 1)).max())


def blank_among(contrasts: Sequence[int]) -> list[int]:
    most = np.clip(np.quantile(contrasts, 0.9) / _FAINTER, _ROUNDING, _MOST_CONTRAST)
    return [index for index, each in enumerate(contrasts) if each < most]


def made_up_blanks(size: tuple[int, int], channels: int) -> np.ndarray:
    """N × H × W × C: greys and plain colours, each clean and with noise, and pure static."""
    random = np.random.default_rng(0)
    colours = [*([grey] * 3 for grey in (0, 12, 64, 128, 192, 255)), [0, 0, 255], [0, 135, 0]]
    plain = np.array(colours)[:, None, None, :channels] + np.zeros((*size, 1))
    static = random.uniform(0, 255, (1, *size, channels))
    frames = np.concatenate([plain, plain + random.normal(0, 4, plain.shape), static])
    return frames.round().clip(0, 255).astype(np.uint8)
