"""Pictures small enough to live inside the page."""

import base64
import io
from typing import NamedTuple

import numpy as np
from PIL import Image

_MOST_LOSSLESS_PIXELS = 96 * 96


class Picture(NamedTuple):
    uri: str
    width: int
    height: int
    blocky: bool = False  # so few pixels that smoothing them would mislead


def data_uri(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def shrunk(pixels: np.ndarray, side: int) -> Image.Image:
    """H × W × C bytes as a colour image with no side longer than `side`."""
    image = Image.fromarray(pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., 0])
    image.thumbnail((side, side))
    return image.convert("RGB")


def encoded(image: Image.Image, quality: int = 82) -> tuple[bytes, str]:
    content = io.BytesIO()
    kind = "png" if image.width * image.height <= _MOST_LOSSLESS_PIXELS else "jpeg"
    image.save(content, kind, quality=quality)
    return content.getvalue(), kind


def embedded(image: Image.Image) -> Picture:
    content, kind = encoded(image)
    return Picture(data_uri(content, kind), image.width, image.height, kind == "png")


def css_colour(colour: np.ndarray) -> str:
    return "#" + bytes(colour.tolist()).hex()
