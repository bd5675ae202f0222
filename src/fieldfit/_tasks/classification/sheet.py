"""A uniformly random sheet of a site's images: drawing it, and reading it back with its labels."""

import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from pandas import DataFrame

from fieldfit._core.errors import InputError
from fieldfit._core.progress import log
from fieldfit._data.decoding import decode
from fieldfit._data.listing import Listing, random_places
from fieldfit._data.rasters import UnreadableImage
from fieldfit._models.model import Model
from fieldfit._report.label_page import SAVED, LabelSheet
from fieldfit._tables import write_table
from fieldfit._tables.labels import NO_CLASS, as_table
from fieldfit._tasks.classification.labelling import read_given_labels, write_sheets
from fieldfit._tasks.classification.labels import LabelledImages

SHEET_FILE, _ID = "sample.csv", "id"
_FEW = 0.05  # of the rows: so many may be unreadable or skipped before it is worth a warning


def write_sample(
    folder: Path, model: Model, images: Listing, count: int, command: Sequence[str]
) -> DataFrame:
    """`command` is the `evaluate` that takes the labels."""
    distinct = {images.names[place]: place for place in random_places(images.names)}
    readable = (name for name, place in distinct.items() if _readable(images, place, model))
    if not (paths := list(islice(readable, count))):
        raise InputError(f"{images.where} holds no image that can be read. Check the files.")
    ids = [_id(images, distinct[path]) for path in paths]
    write_table(table := DataFrame({"path": paths, "label": "", _ID: ids}), folder / SHEET_FILE)
    sheet = LabelSheet("sample", paths, [*command, "--labels", SAVED], ids)
    write_sheets(folder / "label.html", model, images, [sheet])
    return table


def _id(images: Listing, place: int) -> str:
    """It starts with a letter, so that no spreadsheet takes it for a number."""
    return f"x{images.digest(place)[:8]}"


def _check_ids(tables: Sequence[Any], images: Listing, places: Sequence[int]) -> None:
    """Another site's images may have the same names."""
    own = {_id(images, place) for place in places}
    for table in map(as_table, tables):
        if table.find(_ID) is None:
            continue
        for row, (label, mark) in enumerate(zip(*map(table.column, ("label", _ID)), strict=True)):
            if label and re.fullmatch("x[0-9a-f]{8}", mark.lower()) and mark.lower() not in own:
                raise InputError(
                    f"{table.where(row)}: {table.column('path')[row]} in {images.where} is not the "
                    "image that was drawn. Give the images that the sheet is for. If they were "
                    f"only saved again, delete the column {_ID}."
                )


def _readable(images: Listing, place: int, model: Model) -> bool:
    try:
        decode(images.fetch(place), 3, 32, model.preprocessing.pixel_range)
    except UnreadableImage as error:
        log.warning(f"Skipped {images.names[place]}, which cannot be read ({error}).")
        return False
    return True


def read_sample(tables: Sequence[Any], images: Listing, classes: Sequence[str]) -> LabelledImages:
    given = read_given_labels(tables, images, classes)
    places = sorted({images.names[place]: place for place in given.classes}.values())
    if set(given.classes.values()) == {NO_CLASS}:
        raise InputError("No label in --labels names a class. Label more images.")
    _check_ids(tables, images, places)
    ranks = {name: rank for rank, name in enumerate(_in_random_order(images))}
    reach = 1 + max(ranks[images.names[place]] for place in places)
    on_sheet = sum(ranks[name] < reach for name in {images.names[p] for p in given.listed})
    if on_sheet < (1 - _FEW) * reach - 1:
        log.warning(
            f"The labels are not those of a sheet that fieldfit sample draws from {images.where}. "
            "The figures hold for the site only if these images were chosen at random, which those "
            "of to-label.csv and to-check.csv are not."
        )
    elif (skipped := on_sheet - len(places)) > _FEW * on_sheet:
        log.warning(
            f"{skipped} rows were skipped. If they were the hard ones, the figures are too high."
        )
    labels = np.array([given.classes[place] for place in places])
    return LabelledImages(images.part(places), labels, tuple(classes))


def _in_random_order(images: Listing) -> list[str]:
    return list(dict.fromkeys(images.names[place] for place in random_places(images.names)))
