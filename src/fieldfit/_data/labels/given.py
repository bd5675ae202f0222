"""Labels that a user gives for some of a set of images, matched to those and to the classes."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fieldfit._core.errors import InputError, listed, refusing
from fieldfit._core.files import read_json
from fieldfit._core.progress import log
from fieldfit._data.folders import search
from fieldfit._data.labels.columns import has_labels
from fieldfit._data.labels.exports import from_labelme, table_of
from fieldfit._data.labels.files import METADATA, Entries, entries_of, read_entries
from fieldfit._data.labels.matching import ImageNames
from fieldfit._tables.cells import fold
from fieldfit._tables.labels import Labels, Names, class_of
from fieldfit._tables.reading import frame_table


def given_entries(given: Any) -> Entries:
    """From a file, a folder, a DataFrame, or a dict from path to class."""
    if isinstance(given, str | os.PathLike):
        return _of_folder(Path(given)) if Path(given).is_dir() else read_entries(Path(given))
    from pandas import DataFrame, Series

    if isinstance(given, Mapping | Series):
        given = DataFrame(given.items(), None, ("path", "label"), object)
    if not isinstance(given, DataFrame):
        raise InputError(
            "labels must be a file, a folder, a dict from path to class, or a DataFrame with the "
            "columns path and label."
        )
    return entries_of(frame_table(given, "The table of labels"))


def _of_folder(folder: Path) -> Entries:
    """Its images may be copies that were sorted into class folders."""
    found = search(folder)
    names = [file.relative_to(folder).as_posix() for file in found.images]
    others = [file.relative_to(folder).as_posix() for file in found.others]
    if (own := described_labels(folder, names, others)) is None:
        if not names or not all("/" in name for name in names):
            raise InputError(
                f"The labels {folder} are a folder, but not one with a subfolder for each class. "
                "Give such a folder, or a table with the columns path and label."
            )
        own = [name.partition("/")[0] for name in names]
    rows = [{"path": name, "label": label} for name, label in zip(names, own, strict=True)]
    return replace(entries_of(table_of(rows, str(folder))), any_folders=True)


def described_labels(root: Path, names: Sequence[str], others: Sequence[str]) -> list[str] | None:
    """Each image's label by the `others` in its folder, such as metadata.csv. None without any."""
    labels, images = dict.fromkeys(names, ""), ImageNames(names)
    for folder, entries in _descriptions(root, names, others):
        for row, (path, cell) in enumerate(zip(entries.paths, entries.labels(), strict=True)):
            for name in (names[place] for place in images.find(folder + path.removeprefix("./"))):
                if fold(labels[name] or cell) != fold(cell):
                    raise InputError(
                        f"{entries.where(row)} labels {name} '{cell}', and another row "
                        f"'{labels[name]}'. Keep one."
                    )
                labels[name] = cell
    return list(labels.values()) if any(labels.values()) else None


def _descriptions(
    root: Path, names: Sequence[str], others: Sequence[str]
) -> Iterator[tuple[str, Entries]]:
    """Each with the folder that its paths start from."""
    stems = {name.rpartition(".")[0]: name for name in names}
    for other in others:
        file = root / other
        if file.name.lower() == "metadata.parquet" or file.name.lower() in METADATA:
            entries = read_entries(file)
            if entries.table is None or has_labels(entries.table):  # and not only captions
                yield other.removesuffix(file.name), entries
        elif other.removesuffix(".json") in stems and "shapes" in (record := read_json(file)):
            with refusing(f"{file} is no file of labelme's", "Save it again."):
                row = {**from_labelme(record, file), "path": stems[other.removesuffix(".json")]}
            yield "", entries_of(table_of([row], str(file)))


def read_labels(
    given: Sequence[Entries], images: ImageNames, classes: Sequence[str], where: object
) -> Labels:
    """The `images` are those in `where`."""
    names, found, paths = Names(classes, fold), Labels({}, set(), set()), images.names
    first: dict[int, tuple[str, str]] = {}
    for table in given:
        cells = table.labels()
        last = max((row for row, cell in enumerate(cells) if cell), default=0)
        for row, (path, cell) in enumerate(zip(table.paths, cells, strict=True)):
            places = images.find(path, table.any_folders)  # a list file may repeat an image
            single = len({paths[place] for place in places}) == 1
            found.listed.update(places * single)
            if not cell:
                found.skipped.update(places * (single and row < last))
                continue
            if not single:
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
        sources = listed(table.source for table in given)
        raise InputError(
            f"{sources} has no labels. Write each image's class in the column 'label'."
        )
    return found


def _warn_of_lost_zeros(file: str, cells: set[str], classes: Sequence[str]) -> None:
    for name in set(classes) - cells:
        if name.isdecimal() and (bare := str(int(name))) in cells and bare in classes:
            log.warning(
                f"{file}: '{bare}' is read as the class {bare}, but a spreadsheet saves the class "
                f"{name} that way too. If you typed that, format the column as text, and retype it."
            )
