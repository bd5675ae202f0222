"""A file that lists images, perhaps with their labels: a table, or plain lines."""

import csv
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from fieldfit._core.errors import InputError, listed
from fieldfit._core.progress import log
from fieldfit._data.formats import image_suffixes, is_image
from fieldfit._tables.cells import parse_number, unguard
from fieldfit._tables.labels import holds_predictions
from fieldfit._tables.reading import SEPARATORS, Table, find_table, header_key, read_text

_LABEL_HEADERS = ("label", "labelname", "class", "classname", "category", "target", "labels")


@dataclass(frozen=True)
class ListFile:
    """`labels` is a function, since unclear labels must not stop a command that reads none."""

    root: Path
    paths: list[str]
    labels: Callable[[], list[str]]


def read_list_file(file: Path) -> ListFile:
    """Paths start from the list's folder, or else from the current one."""
    table = find_table(file, is_image)
    paths, labels = _from_lines(file) if table is None else _from_table(table)
    paths = [path.replace("\\", "/") for path in paths]
    for root in (file.parent, Path()):
        if not paths or any((root / path).exists() for path in paths[:100]):
            return ListFile(root, paths, labels)
    raise InputError(
        f"{file} lists '{paths[0]}', which is neither in {file.parent.absolute()} nor in the "
        "current folder. Move the list to where its paths start."
    )


def _from_table(table: Table) -> tuple[list[str], Callable[[], list[str]]]:
    place = table.find("path")
    if place is None:
        place = next(place for place, cell in enumerate(table.rows[0]) if is_image(cell.strip()))
    paths = table.cells(place)
    for row, path in enumerate(paths):
        if not is_image(path):
            raise _no_image(table.where(row), path)
    return paths, lambda: _label_column(table, place)


def _label_column(table: Table, paths: int) -> list[str]:
    if holds_predictions(table):
        log.warning(f"{table.source} holds a model's predictions, which are taken as true labels.")
    # A column without a header is the row number that pandas adds.
    others = [place for place, header in enumerate(table.headers) if header and place != paths]
    named = [
        place
        for key in _LABEL_HEADERS
        for place in others
        if header_key(table.headers[place]) == key
    ]
    if not named and len(others) > 1:
        raise InputError(
            f"{table.source} has the columns {listed(table.headers)}, and none is called label. "
            "Give that header to the column with each image's class."
        )
    if others and not named:
        log.warning(f"{table.source}: the column '{table.headers[others[0]]}' is read as labels.")
    return table.cells((named or others)[0]) if others else [""] * len(table)


@cache
def _line_pattern() -> re.Pattern[str]:
    """A path may hold spaces and commas, so it is its suffix that ends it."""
    suffixes = "|".join(map(re.escape, image_suffixes()))
    return re.compile(rf'"?(?P<path>.+(?:{suffixes}))"?(?P<rest>[\s,;|].*)?', re.IGNORECASE)


def _from_lines(file: Path) -> tuple[list[str], Callable[[], list[str]]]:
    paths, rests = [], []
    for number, raw in enumerate(read_text(file).splitlines(), start=1):
        line = raw.strip(" \t,;")
        if line.startswith("# ") or not line.strip('",;\t'):
            continue
        if match := _line_pattern().fullmatch(line):
            paths.append(unguard(match["path"].strip()))
            rests.append((number, match["rest"] or ""))
        elif paths:  # Lines above the first image are a title or a header.
            raise _no_image(f"{file}, line {number}", line)
    return paths, lambda: [_label(rest, f"{file}, line {number}") for number, rest in rests]


def _label(rest: str, where: str) -> str:
    """`rest` is what follows the path. After a space, a label may hold spaces and commas."""
    rest = rest.strip(" ")
    if rest and rest[0] in SEPARATORS:
        cells = next(csv.reader([rest], delimiter=rest[0], skipinitialspace=True))
    else:
        cells = rest.split() if None not in map(parse_number, rest.split()) else [rest]
    values = [value for cell in cells if (value := cell.strip(' \t"'))]
    if len(values) > 1:
        raise InputError(
            f"{where} has several columns after its path: {listed(values)}. Add a header row that "
            "calls one path and one label, with commas between all cells."
        )
    return unguard("".join(values))


def _no_image(where: str, text: str) -> InputError:
    return InputError(
        f"{where}: '{text[:80]}' names no image. Give one image's path, and at most its label."
    )
