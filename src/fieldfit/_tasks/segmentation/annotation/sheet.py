"""A random sheet of a site's frames: handing it out, and reading back the masks that were drawn."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from pandas import DataFrame

from fieldfit._core.errors import InputError
from fieldfit._data.decoding import decode
from fieldfit._data.listing import Listing, random_places
from fieldfit._data.rasters import UnreadableImage
from fieldfit._models.model import Model
from fieldfit._tables import write_table
from fieldfit._tasks.base import SHEET_FILE, Sheet
from fieldfit._tasks.segmentation.annotation.finding import DrawnMasks
from fieldfit._tasks.segmentation.maps import flat_names

FRAMES = 20


def write_frames(
    folder: Path, model: Model, images: Listing, count: int, taught: Callable[[int], bool]
) -> DataFrame:
    """It holds no drafts, since a mask that started from a model's would flatter that model."""
    flat, paths = flat_names(images.shown_names), list[str]()
    (folder / "frames").mkdir()
    for place in random_places(images.names):
        if len(paths) == count:
            break
        with suppress(UnreadableImage):
            if not taught(place):
                picture = decode(
                    images.fetch(place), 3, None, model.preprocessing.pixel_range
                ).image
                picture.save(folder / "frames" / flat[place])
                paths.append(images.names[place])
    if not paths:
        raise InputError(
            f"{images.where} holds no frame that can be read, and is new to the model. Give others."
        )
    write_table(table := DataFrame({"path": paths}), folder / SHEET_FILE)
    return table


def read_frames(
    labels: Sequence[Any], images: Listing, model: Model, taught: Callable[[int], bool]
) -> Sheet:
    """The masks are a random sample if they are those of the sheet's first frames."""
    if len(labels) > 1:
        raise InputError("For a segmenter, evaluate takes one --labels. Export all masks together.")
    drawn = DrawnMasks(Path(labels[0]), images.names, model.classes, images.where)
    order, places = random_places(images.names), sorted(drawn.files)
    last = max(map(order.index, places))
    gaps = (place for place in order[:last] if place not in drawn.files and not taught(place))
    frames = replace(drawn.of(places), listing=images.part(places), keeps=drawn)
    return Sheet(frames, next(gaps, None) is None, 0)
