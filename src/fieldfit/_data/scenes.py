"""Bursts: frames that show one scene, and so count as one in a test or an interval.

A frame belongs to another's burst if it lies far nearer to it than frames in general do. So the
parts under a fixed camera, which are all about equally alike, are each a scene of their own.
"""

import numpy as np
from PIL import Image

_CELLS = 16  # along a side; each cell's mean is free of sensor noise, and bears a slight shake
_NEARER = 1 / 3  # than the nearest frames that cannot be of the same burst
_LONGEST_BURST, _FEWEST_SCENES = 50, 5
AT_ONCE = 4000  # frames that are listed further apart are not compared


def thumbnail(pixels: np.ndarray) -> np.ndarray:
    """Of an H × W × C image."""
    image = Image.fromarray(pixels.squeeze(2) if pixels.shape[2] == 1 else pixels)
    return np.asarray(image.resize((_CELLS, _CELLS), Image.Resampling.BOX))


def find_scenes(thumbnails: np.ndarray) -> np.ndarray:
    """For each frame, the first frame of its scene."""
    rows = thumbnails.reshape(len(thumbnails), -1)
    starts = range(0, len(rows), AT_ONCE)
    return np.concatenate([start + _scenes(rows[start : start + AT_ONCE]) for start in starts])


def _scenes(thumbnails: np.ndarray) -> np.ndarray:
    rows = thumbnails - thumbnails.mean(0)
    products, beyond = rows @ rows.T, min(_LONGEST_BURST, len(rows) // _FEWEST_SCENES)
    squares = products.diagonal()[:, None] + products.diagonal() - 2 * products
    reach = _NEARER**2 * np.partition(squares, beyond, axis=1)[:, beyond]
    first = np.full(len(rows), -1)
    for row in range(len(rows)):
        if first[row] < 0:
            first[(first < 0) & (squares[row] <= np.minimum(reach, reach[row]) + 0.5)] = row
    return first
