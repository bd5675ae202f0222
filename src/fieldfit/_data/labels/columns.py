"""Which columns of a table hold the images and their classes."""

import json
from contextlib import suppress

from fieldfit._core.errors import InputError, listed
from fieldfit._core.progress import log
from fieldfit._data.formats import is_image
from fieldfit._data.labels.matching import is_address
from fieldfit._tables.cells import fold, parse_number
from fieldfit._tables.reading import Table, header_key

# Those of images that may lack an extension, as competitions write them.
PATH_HEADERS = (
    "path", "filename", "file", "filepath", "imagepath", "image", "imagename", "imageid", "img",
    "imgid", "idcode", "id", "name",
)  # fmt: skip
_LABEL_HEADERS = (
    "label", "labelname", "class", "classname", "choice", "category", "target", "labels",
    "diagnosis", "dx", "species", "breed", "classid", "categoryid",
)  # fmt: skip
# What Label Studio adds to every row.
_BOOKKEEPING = ("id", "annotationid", "annotator", "createdat", "updatedat", "leadtime")


def path_column(table: Table) -> int:
    if (place := table.find("path")) is not None:
        return place
    for place, cell in enumerate(table.rows[0] if table.rows else ()):
        if is_image(cell.strip()) or is_address(cell.strip()):
            return place
    for place in map(table.find, PATH_HEADERS):
        if place is not None:
            return place
    raise InputError(
        f"{table.source} has the columns {listed(table.headers)}, and none names images. Call the "
        "one with their paths 'path'."
    )


def has_labels(table: Table) -> bool:
    """Whether it says more of its images than their captions."""
    keys = {header_key(h) for p, h in enumerate(table.headers) if p != path_column(table)}
    return bool(keys - {"", "text", "caption", "prompt", "additionalfeature"})


def label_cells(table: Table, paths: int) -> list[str]:
    """All are empty if the table has no other column."""
    if None not in map(table.find, ("confidence", "uncertainty")):
        raise InputError(
            f"{table.source} holds a model's own predictions, which are no true labels. Keep only "
            "the rows that a person has checked, and the columns path and label."
        )
    # A column without a header is the row number that pandas adds.
    keys = {
        p: header_key(header) for p, header in enumerate(table.headers) if header and p != paths
    }
    if "annotationid" in keys.values():
        keys = {place: key for place, key in keys.items() if key not in _BOOKKEEPING}
    named = [place for wanted in _LABEL_HEADERS for place, key in keys.items() if key == wanted]
    if not named and len(keys) > 1:
        return _one_hot(table, list(keys))
    if keys and not named:
        log.info(f"{table.source}: the column '{table.headers[min(keys)]}' is read as labels.")
    cells = table.cells((named or list(keys))[0]) if keys else [""] * len(table)
    return [_single(cell, table.where(row)) for row, cell in enumerate(cells)]


def _single(cell: str, where: str) -> str:
    names = [cell]
    if cell.startswith(('{"choices"', '["')):
        with suppress(ValueError):
            names = content["choices"] if isinstance(content := json.loads(cell), dict) else content
    if len(names) > 1:
        raise _several(where, names)
    return "".join(names)


def _one_hot(table: Table, places: list[int]) -> list[str]:
    """A column for each class, as ISIC and Roboflow write them."""
    values = [list(map(parse_number, table.cells(place))) for place in places]
    if not all(value in (0, 1) for column in values for value in column):
        raise InputError(
            f"{table.source} has the columns {listed(table.headers)}, and none is called label. "
            "Give that header to the column with each image's class."
        )
    labels = []
    for row, marks in enumerate(zip(*values, strict=True)):
        names = [table.headers[place] for place, mark in zip(places, marks, strict=True) if mark]
        if len(names) > 1:
            raise _several(table.where(row), names)
        labels.append("".join(name for name in names if fold(name) != "unlabeled"))
    return labels


def _several(where: str, names: list[str]) -> InputError:
    return InputError(
        f"{where} has several labels, {listed(names)}, as in a multi-label data set. fieldfit "
        "needs exactly one class for each image."
    )
