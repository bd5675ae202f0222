"""The demo's images: scikit-learn's handwritten digits (Alpaydin and Kaynak, 1998)."""

from pathlib import Path

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter, rotate, zoom
from sklearn.datasets import load_digits

_SIDE = 28


def clean_digits() -> tuple[np.ndarray, np.ndarray]:
    """All of the images as bytes, and their labels."""
    digits = load_digits()
    return np.stack([_bytes(_enlarged(image)) for image in digits.images]), digits.target


def write_demo_images(folder: Path) -> None:
    """Half of the digits go to `source/` as they are, the others to `target/` made worse."""
    digits, random = load_digits(), np.random.default_rng(0)
    for place, index in enumerate(random.permutation(len(digits.images))):
        ink = _enlarged(digits.images[index])
        domain, pixels = ("target", _worse_camera(ink, random)) if place % 2 else ("source", ink)
        file = folder / domain / str(digits.target[index]) / f"{index:04}.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(_bytes(pixels)).save(file)


def _enlarged(image: np.ndarray) -> np.ndarray:
    return np.pad(zoom(image / 16, (_SIDE - 4) / 8, order=1), 2)


def _bytes(pixels: np.ndarray) -> np.ndarray:
    return (pixels.clip(0, 1) * 255).round().astype(np.uint8)


def _worse_camera(ink: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A crooked mount, soft focus, glare from one side, and sensor noise."""
    tilted, glare = rotate(ink, -25, reshape=False, order=1), np.linspace(0, 0.15, _SIDE)
    return 0.8 * gaussian_filter(tilted, 1.0) + glare + random.normal(0, 0.05, ink.shape)
