"""A uniformly random sheet of a site's images: drawing it, and reading it back with its labels."""

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from pandas import DataFrame
from scipy.stats import rankdata

from fieldfit._core.errors import InputError
from fieldfit._core.progress import log
from fieldfit._data.decoding import decode
from fieldfit._data.labels.files import Entries
from fieldfit._data.labels.given import given_entries
from fieldfit._data.listing import Listing, random_places
from fieldfit._data.rasters import UnreadableImage
from fieldfit._models.model import Model
from fieldfit._tables import write_table
from fieldfit._tables.labels import NO_CLASS
from fieldfit._tasks.base import SHEET_FILE, Sheet
from fieldfit._tasks.classification.labelling import read_given_labels, write_sheet
from fieldfit._tasks.classification.labels import LabelledImages
from fieldfit._web.label_page import class_guides

IMAGES, _ID = 200, "id"
# An image's digest, its row, and how many of the site's images it stands for if that differs.
_MARK = r"(x[0-9a-f]{8})(?:-(\d+))?(?:-w([\d.e+]+))?"
_FEW = 0.05  # of a sheet's images may be missing from it, since they could not be read


def chances_of_drawing(probability: np.ndarray) -> np.ndarray:
    """Relative ones, from each image's probability of a class that the sheet wants more of.

    Half of the sheet stays even, since only that can find what the model misses. Ranks serve where
    probabilities may be far too sure.
    """
    ranks = rankdata(-probability)
    likely = 1 / (ranks + max(probability.sum(), 1)) ** 2
    return 1 + likely / likely.mean()


def write_sample(
    folder: Path,
    model: Model,
    images: Listing,
    count: int,
    taught: Callable[[int], bool],
    chances: Mapping[str, float] | None = None,
) -> DataFrame:
    """`taught` says of a place whether its label has taught the model. `chances` are by name."""
    distinct = {images.names[place]: place for place in random_places(images.names)}
    # Each image waits for a random time, and likelier ones for less (Rosén, 1997).
    evenly = -np.log1p(-(np.arange(len(distinct)) + 0.5) / len(distinct))
    waits = {
        name: wait / (chances or {}).get(name, 1)
        for name, wait in zip(distinct, evenly, strict=True)
    }
    order = sorted(distinct, key=waits.__getitem__)
    usable = (n for n in order if _readable(images, distinct[n], model) and not taught(distinct[n]))
    if not (paths := list(islice(usable, count))):
        raise InputError(
            f"{images.where} holds no image that can be read, and is new to the model. Give others."
        )
    ids = [f"{_id(images, distinct[path])}-{row}" for row, path in enumerate(paths, start=1)]
    if chances is not None:
        last = waits[paths[-1]] if len(paths) == count else np.inf
        weights = -1 / np.expm1(-last * np.array([chances.get(path, 1) for path in paths]))
        ids = [f"{own}-w{weight:.4g}" for own, weight in zip(ids, weights, strict=True)]
    write_table(table := DataFrame({"path": paths, "label": "", _ID: ids}), folder / SHEET_FILE)
    write_sheet(folder / "label.html", model, images, paths, class_guides(model.classes), ids)
    return table


def _id(images: Listing, place: int) -> str:
    """It starts with a letter, so that no spreadsheet takes it for a number."""
    return f"x{images.digest(place)[:8]}"


def _rows_by_id(
    tables: Sequence[Entries], images: Listing, places: Sequence[int]
) -> dict[int, bool]:
    """Whether each row of the sheet has a label, if all ids say which row they are.

    They also notice another site's images of the same names.
    """
    own, rows, numbered = {_id(images, place) for place in places}, dict[int, bool](), True
    for table in tables:
        for row, (label, cell) in enumerate(zip(table.labels(), table.column(_ID), strict=True)):
            mark = re.fullmatch(_MARK, cell.lower())
            if label and mark and mark[1] not in own:
                raise InputError(
                    f"{table.where(row)}: {table.paths[row]} in {images.where} is not the "
                    "image that was drawn. Give the images that the sheet is for. If they were "
                    f"only saved again, delete the column {_ID}."
                )
            if mark and mark[2]:
                rows[int(mark[2]) - 1] = bool(label) or rows.get(int(mark[2]) - 1, False)
            numbered &= bool(mark and mark[2]) or not label
    return rows if numbered else {}


def _weights(
    tables: Sequence[Entries], images: Listing, places: Sequence[int]
) -> np.ndarray | None:
    """Of a shorter and a longer sheet, the longer has the smaller ones."""
    found: dict[str, float] = {}
    for cell in (cell for table in tables for cell in table.column(_ID)):
        if (mark := re.fullmatch(_MARK, cell.lower())) and mark[3]:
            found[mark[1]] = min(found.get(mark[1], np.inf), float(mark[3]))
    if not found:
        return None
    if None in (weights := [found.get(_id(images, place)) for place in places]):
        raise InputError("--labels mixes a sheet from --more-of with other labels. Give it alone.")
    return np.array(weights) / np.mean(np.array(weights))


def _readable(images: Listing, place: int, model: Model) -> bool:
    try:
        decode(images.fetch(place), 3, 32, model.preprocessing.pixel_range)
    except UnreadableImage as error:
        log.warning(f"Skipped {images.names[place]}, which cannot be read ({error}).")
        return False
    return True


def read_sample(labels: Sequence[Any], images: Listing, classes: Sequence[str]) -> Sheet:
    given = read_given_labels(tables := list(map(given_entries, labels)), images, classes)
    places = sorted({images.names[place]: place for place in given.classes}.values())
    if set(given.classes.values()) == {NO_CLASS}:
        raise InputError("No label in --labels names a class. Label more images.")
    if not (rows := _rows_by_id(tables, images, places)):
        ranks = {name: rank for rank, name in enumerate(_in_random_order(images))}
        rows = {ranks[images.names[place]]: place in given.classes for place in given.listed}
    weights = _weights(tables, images, places)
    # Weights hold for a whole sheet, so it cannot be left early.
    reach = 1 + max(row for row, labelled in rows.items() if labelled or weights is not None)
    on_sheet = [labelled for row, labelled in rows.items() if row < reach]
    random = len(on_sheet) >= (1 - _FEW) * reach - 1
    truth = np.array([given.classes[place] for place in places])
    labelled = LabelledImages(images.part(places), truth, tuple(classes), weights)
    return Sheet(labelled, random, on_sheet.count(False))


def _in_random_order(images: Listing) -> list[str]:
    return list(dict.fromkeys(images.names[place] for place in random_places(images.names)))
