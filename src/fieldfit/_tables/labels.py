"""Tables of true labels, as a person and a spreadsheet leave them."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fieldfit._core.errors import InputError, listed, suggestion
from fieldfit._core.progress import log
from fieldfit._tables.cells import as_read_back, fold, parse_number
from fieldfit._tables.reading import Table, frame_table, read_table

NO_CLASS = -1
MOST_LABELS = 5000  # that teach, since their kernel matrix is inverted
_NO_CLASS_WORDS = ("none", "no class")  # the second serves where a class is called "none"
_COLUMNS = ("path", "label")


class UnknownLabel(InputError):
    """Only `adapt` has a further way out."""


class Labels(NamedTuple):
    """By each image's place: its class or NO_CLASS. `listed` also has those left empty."""

    classes: dict[int, int]
    listed: set[int]


class Names:
    """Finds a name exactly, or else by its loose form, or else as a spreadsheet's number."""

    def __init__(self, names: Sequence[str], loose: Callable[[str], str]) -> None:
        self.names = names
        self._forms: tuple[Callable[[str], Hashable], ...] = (str, loose, parse_number)
        self._indices: dict[int, dict[Hashable, list[int]]] = {}

    def find(self, text: str) -> list[int]:
        for level, form in enumerate(self._forms):
            if level not in self._indices:
                self._indices[level] = defaultdict(list)
                for index, name in enumerate(self.names):
                    self._indices[level][form(name)].append(index)
            if (key := form(text)) is not None and key in self._indices[level]:
                return self._indices[level][key]
        return []


def loose_path(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold().replace("\\", "/").removeprefix("./")


def read_labels(
    tables: Sequence[Table],
    paths: Sequence[str],
    classes: Sequence[str],
    where: object,
    files: Sequence[str] = (),
) -> Labels:
    """`paths` are those of the images in `where`. A row may also lead to one of their `files`."""
    images, names, found = Names(paths, loose_path), Names(classes, fold), Labels({}, set())
    on_disk = Names(files, os.path.abspath)
    first: dict[int, tuple[str, str]] = {}
    for table in tables:
        cells = table.column("label")
        for row, (path, cell) in enumerate(zip(table.column("path"), cells, strict=True)):
            places = images.find(path) or on_disk.find(path)  # a list file may repeat an image
            found.listed.update(places)
            if not cell:
                continue
            if len({paths[place] for place in places}) != 1:
                raise InputError(
                    f"{table.where(row)}: the path '{path}' names no single image of {where}. "
                    f"Check that the file belongs to them. Paths look like '{paths[0]}'."
                )
            label = class_of(cell, names, table.where(row))
            for place in places:
                earlier, written = first.setdefault(place, (table.where(row), cell))
                if found.classes.setdefault(place, label) != label:
                    raise InputError(
                        f"{table.where(row)} labels {path} '{cell}', but "
                        f"{earlier.removeprefix(f'{table.source}, ')} labels it '{written}'. Keep "
                        "one of them."
                    )
        _warn_of_lost_zeros(table.source, set(cells), classes)
    if not found.classes:
        sources = listed(table.source for table in tables)
        raise InputError(
            f"{sources} has no labels. Write each image's class in the column 'label'."
        )
    return found


def read_label_option(
    given: Sequence[Any],
    paths: Sequence[str],
    classes: Sequence[str],
    where: str,
    files: Sequence[str] = (),
) -> Labels:
    """The value of `--labels`: files, DataFrames, or dicts from path to class."""
    tables = [as_table(each) for each in given]
    for table in tables:
        if holds_predictions(table):
            raise InputError(
                f"{table.source} holds a model's own predictions. Give --labels only the rows that "
                "a person has labelled, with the columns path and label."
            )
    return read_labels(tables, [as_read_back(path) for path in paths], classes, where, files)


def holds_predictions(table: Table) -> bool:
    return None not in map(table.find, ("confidence", "uncertainty"))


def as_table(given: Any) -> Table:
    if isinstance(given, str | os.PathLike):
        if Path(given).is_dir():
            raise InputError(
                f"--labels {given} is a folder. Give a table with the columns path and label, such "
                "as a run's to-label.csv, filled in."
            )
        return read_table(Path(given), columns=_COLUMNS)
    from pandas import DataFrame

    frame = (
        DataFrame(given.items(), None, _COLUMNS, object) if isinstance(given, Mapping) else given
    )
    table = frame_table(frame, "The table of labels") if isinstance(frame, DataFrame) else None
    if table is None or None in map(table.find, _COLUMNS):
        raise InputError(
            "labels must be a file, a dict from path to class, or a DataFrame with the columns "
            "path and label."
        )
    return table


def no_class_word(classes: Sequence[str]) -> str:
    taken = {fold(name) for name in classes}
    return next((word for word in _NO_CLASS_WORDS if fold(word) not in taken), _NO_CLASS_WORDS[-1])


def means_no_class(label: str) -> bool:
    return fold(label) in map(fold, _NO_CLASS_WORDS)


def class_of(cell: str, names: Names, where: str) -> int:
    found, classes = names.find(cell), names.names
    if len(found) > 1:
        raise InputError(
            f"{where}: the label '{cell}' could be any of {listed(classes[k] for k in found)}. "
            "Write it exactly; in a spreadsheet, format the column as text first."
        )
    if found:
        return found[0]
    if means_no_class(cell):
        return NO_CLASS
    raise UnknownLabel(
        f"{where}: the label '{cell}' is not a class of the model. {suggestion(cell, classes)} "
        f"Write '{no_class_word(classes)}' for an image of no class, or leave the cell empty."
    )


def _warn_of_lost_zeros(file: str, cells: set[str], classes: Sequence[str]) -> None:
    for name in set(classes) - cells:
        if name.isdecimal() and (bare := str(int(name))) in cells and bare in classes:
            log.warning(
                f"{file}: '{bare}' is read as the class {bare}, but a spreadsheet saves the class "
                f"{name} that way too. If you typed that, format the column as text, and retype it."
            )
