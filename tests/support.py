"""Generated inputs and small helpers that several test folders share."""

from pathlib import Path

import numpy as np
from PIL import Image


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(path, **options)
    return path


def scene(random, size=(48, 64), light=1.0):
    """A frame of sky, ground and a box, and its mask, whose top row is void."""
    height, width = size
    mask = np.zeros(size, np.uint8)
    mask[random.integers(height // 3, 2 * height // 3) :] = 1
    top, left = random.integers(0, height - 16), random.integers(0, width - 20)
    mask[top : top + 16, left : left + 20] = 2
    colours = np.array([[120, 170, 240], [90, 150, 70], [220, 90, 60]])
    frame = (colours[mask] * np.array(light) + random.normal(0, 8, (*size, 3))).clip(0, 255)
    mask[0] = 255
    return frame.astype(np.uint8), mask


def write_scenes(folder, count, seed=0, **options):
    random = np.random.default_rng(seed)
    for index in range(count):
        frame, mask = scene(random, **options)
        save(folder / "images" / f"{index:02}.png", frame)
        save(folder / "masks" / f"{index:02}.png", mask)
    return folder


def accuracy(run, column="label"):
    truth = run.predictions["path"].map(lambda path: Path(path).parent.name)
    return (run.predictions[column] == truth).mean()


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file())
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}
