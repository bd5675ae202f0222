"""The page on which a user labels images: one file to send, or the shell that a server fills."""

import base64
import hashlib
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from fieldfit._tables.cells import spelled_out
from fieldfit._tables.labels import no_class_word
from fieldfit._web.page import printable, rendered, write_page
from fieldfit._web.pictures import embedded, shrunk

_MOST_PIXELS = 300_000_000  # of one file, which then still opens on a tablet
_EXAMPLE_SIDE, _EXAMPLES_OF_A_CLASS, _MOST_EXAMPLES = 160, 4, 600
_KEY_SIDE = 64
_DIGITS = tuple("1234567890")  # as they lie on a keyboard
_SCRIPTS = ("elements", "viewer", "picker", "sent", "served", "page")


class ClassGuide(NamedTuple):
    name: str
    description: str = ""
    examples: Sequence[str] = ()  # as data URIs


class LabelSheet(NamedTuple):
    paths: Sequence[str]  # in the order to ask
    ids: Sequence[str] = ()  # a further column of the saved table
    labels: Sequence[str] = ()  # those given already
    measures: bool = False  # then a new class has no meaning


def class_guides(
    classes: Sequence[str],
    descriptions: Mapping[str, str] | None = None,
    examples: Iterable[tuple[int, np.ndarray]] = (),
) -> list[ClassGuide]:
    shown: list[list[str]] = [[] for _ in classes]
    most = min(_EXAMPLES_OF_A_CLASS, math.ceil(_MOST_EXAMPLES / len(classes)))
    for label, pixels in examples:
        if len(shown[label]) < most:
            shown[label].append(embedded(shrunk(pixels, _EXAMPLE_SIDE)).uri)
    described = descriptions or {}
    return [
        ClassGuide(name, described.get(name, ""), own)
        for name, own in zip(classes, shown, strict=True)
    ]


def write_label_page(
    file: Path,
    guides: Sequence[ClassGuide],
    sheet: LabelSheet,
    image: Callable[[int, int], Image.Image],
) -> None:
    """`image(row, side)` is the upright picture, at least `side` fine where it is that large."""
    side = math.isqrt(_MOST_PIXELS // max(len(sheet.paths), 1))
    images = []
    for row, path in enumerate(map(spelled_out, sheet.paths)):
        picture = embedded(shrunk(np.asarray(image(row, side)), side))
        # A browser keeps answers by this key, so that a longer sheet starts with them.
        key = hashlib.sha256(path.encode() + image(row, _KEY_SIDE).tobytes()).hexdigest()[:16]
        images.append({"path": path, "key": key, "uri": picture.uri})
    data = {"images": images, "ids": list(sheet.ids), "labels": list(sheet.labels)}
    write_page(file, "label/page.html", **_values(guides, data, sheet.measures, served=False))


def served_page(guides: Sequence[ClassGuide]) -> str:
    return "<!doctype html>\n" + rendered("label/page.html", **_values(guides, {}, False, True))


def _values(
    guides: Sequence[ClassGuide], data: dict[str, Any], measures: bool, served: bool
) -> dict[str, Any]:
    names = [guide.name for guide in guides]
    classes = [
        {
            "name": name if served else spelled_out(name),
            "text": printable(spelled_out(name)),
            "description": printable(description),
            "examples": list(examples),
        }
        for name, description, examples in guides
    ]
    data |= {"classes": classes, "keys": _keys(names), "none": no_class_word(names)}
    folder = files(__package__) / "templates/label"
    script = "".join((folder / f"{name}.js").read_text(encoding="utf-8") for name in _SCRIPTS)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return {
        "data": data,
        "script": script,
        "script_hash": digest,
        "measures": measures,
        "served": served,
    }


def _keys(classes: Sequence[str]) -> list[str]:
    """A key for each class, or no keys where the classes are too many and must be searched."""
    if len(classes) > len(_DIGITS):
        return []
    free = (digit for digit in _DIGITS if digit not in classes)
    return [name if name in _DIGITS else next(free) for name in classes]
