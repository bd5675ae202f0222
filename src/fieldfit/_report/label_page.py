"""The page on which a user labels a few images and saves the labels as a table."""

import base64
import hashlib
import json
from collections.abc import Callable, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from fieldfit._report.page import printable, shortened, write_page
from fieldfit._report.pictures import embedded, shrunk
from fieldfit._tables.cells import guard, spelled_out

_SIDE = 720
_DIGITS = tuple("1234567890")  # as they lie on a keyboard


class LabelSheet(NamedTuple):
    kind: Literal["label", "check", "sample"]
    paths: Sequence[str]  # in the order to ask
    ids: Sequence[str] = ()  # a further column of the saved table


def write_label_page(
    file: Path,
    classes: Sequence[str],
    none_word: str,
    sheets: Sequence[LabelSheet],
    image: Callable[[str, int], Image.Image],
) -> None:
    """`image(path, side)` is the upright picture, at least `side` fine where it is that large."""
    sheets = sorted(sheets, key=lambda sheet: sheet.kind != "label")
    paths = dict.fromkeys(path for sheet in sheets for path in sheet.paths)
    places = {path: place for place, path in enumerate(paths)}
    data = {
        "classes": [
            {"text": printable(spelled_out(name)), "cell": _cell(name)} for name in classes
        ],
        "keys": _keys(classes),
        "noneCell": _cell(none_word),
        "images": [_image(path, image(path, _SIDE)) for path in paths],
        "sheets": [
            {"kind": kind, "images": [places[path] for path in asked]}
            | ({"ids": list(ids)} if ids else {})
            for kind, asked, ids in sheets
        ],
    }
    digest = hashlib.sha256(json.dumps(data).encode()).hexdigest()[:16]
    script = files(__package__).joinpath("templates/label.js").read_text(encoding="utf-8")
    write_page(
        file,
        "label.html",
        data=data | {"digest": digest},
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _keys(classes: Sequence[str]) -> list[str]:
    """A key for each class, or no keys where the classes are too many and must be searched."""
    if len(classes) > len(_DIGITS):
        return []
    free = (digit for digit in _DIGITS if digit not in classes)
    return [name if name in _DIGITS else next(free) for name in classes]


def _image(path: str, image: Image.Image) -> dict[str, object]:
    picture = embedded(shrunk(np.asarray(image), _SIDE))
    text = shortened(printable(spelled_out(path)), 160)
    return {"text": text, "cell": _cell(path), "uri": picture.uri, "blocky": picture.blocky}


def _cell(text: str) -> str:
    """Ready to stand between the commas of a CSV file."""
    cell = guard(spelled_out(text))
    if any(mark in cell for mark in '",;|\t\r\n'):
        return '"' + cell.replace('"', '""') + '"'
    return cell
