"""labelme's files: one JSON file of shapes for each frame."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path

from PIL import Image, ImageDraw

from fieldfit._core.errors import InputError, refusing, suggestion
from fieldfit._core.files import read_json
from fieldfit._core.task import IGNORED
from fieldfit._tables.class_lists import ClassList
from fieldfit._tables.class_names import match_class

_UNDRAWN, _IGNORE = "background", "__ignore__"


def shape_files(files: Iterable[Path]) -> list[Path]:
    """Those of the files that are labelme's, if any has a shape. Flags alone are classes."""
    records = {file: read_json(file) for file in files if _opens_like_one(file)}
    return list(records) if any(record.get("shapes") for record in records.values()) else []


def _opens_like_one(file: Path) -> bool:
    if file.suffix.lower() != ".json":
        return False
    with file.open("rb") as content:
        return (start := content.read(4096)).lstrip().startswith(b"{") and b'"shapes"' in start


def class_list(files: Sequence[Path]) -> ClassList:
    """For a new model."""
    names = {shape["label"] for file in files for shape in read_json(file)["shapes"]}
    others = (name for name in names if name != _IGNORE and match_class(name, [_UNDRAWN]) is None)
    return ClassList((_UNDRAWN, *sorted(others)))


def read_mask(file: Path, classes: ClassList, size: tuple[int, int]) -> Image.Image:
    """What no shape covers is the background, or is ignored if no class is called so."""
    values, record = classes.values or range(len(classes.names)), read_json(file)
    undrawn = match_class(_UNDRAWN, classes.names)
    with refusing(f"{file} is no file of labelme's", "Save it again."):
        sides = record.get("imageWidth") or size[1], record.get("imageHeight") or size[0]
        if sorted(sides) != sorted(size):
            raise InputError(f"{file} was drawn on a frame of {sides[0]} × {sides[1]}. Give that.")
        mask = Image.new("L", sides, IGNORED if undrawn is None else values[undrawn])
        for shape in record["shapes"]:
            place = match_class(name := shape["label"], classes.names)
            if place is None and name != _IGNORE:
                hint = suggestion(name, classes.names)
                raise InputError(f"{file} has the label '{name}', which is no class. {hint}")
            _draw(ImageDraw.Draw(mask), shape, IGNORED if place is None else values[place], file)
    return mask


def _draw(canvas: ImageDraw.ImageDraw, shape: dict, value: int, file: Path) -> None:
    points, kind = [(x, y) for x, y in shape["points"]], shape.get("shape_type") or "polygon"
    if kind == "polygon":
        canvas.polygon(points, value)
    elif kind == "rectangle":
        xs, ys = zip(*points, strict=True)
        canvas.rectangle((min(xs), min(ys), max(xs), max(ys)), value)
    elif kind == "circle":
        canvas.circle(points[0], math.dist(*points), value)
    else:
        raise InputError(
            f"{file} has one of labelme's shapes of the type {kind}. Draw polygons, rectangles or "
            "circles, or export masks with labelme2voc."
        )
