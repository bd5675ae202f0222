"""A file that lists images, perhaps with their labels: a table, plain lines, or a tool's export."""

import csv
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from fieldfit._core.errors import InputError, listed
from fieldfit._data.folders import search
from fieldfit._data.formats import image_suffixes, is_image
from fieldfit._data.labels import exports
from fieldfit._data.labels.columns import PATH_HEADERS, label_cells, path_column
from fieldfit._data.labels.matching import ImageNames, is_address
from fieldfit._tables.cells import parse_number, unguard
from fieldfit._tables.class_lists import read_class_list
from fieldfit._tables.reading import (
    SEPARATORS,
    NoHeader,
    Table,
    find_table,
    is_workbook,
    read_table,
    read_text,
)

# Beside a list whose labels are numbers, as people, CVAT and ImageNet name it.
_CLASS_FILES = ("classes.txt", "synsets.txt", "class_names.txt", "label_num_to_disease_map.json")
# What a folder says of its own images, as Hugging Face and Roboflow write it.
METADATA = ("metadata.csv", "metadata.jsonl", "_classes.csv")
_UNREAD = {
    ".parquet": "Parquet",
    ".arrow": "Arrow",
    ".mat": "MATLAB",
    ".zip": "ZIP",
    ".xls": "old Excel",
}


@dataclass(frozen=True)
class Entries:
    """`labels` is a function, since unclear labels must not stop a command that reads none.

    With `any_folders`, the paths may start with folders that the images do not have.
    """

    source: str
    paths: list[str]
    lines: list[int]
    labels: Callable[[], list[str]]
    table: Table | None = None
    any_folders: bool = False

    def where(self, row: int) -> str:
        return f"{self.source}, row {self.lines[row]}"

    def column(self, header: str) -> list[str]:
        return [""] * len(self.paths) if self.table is None else self.table.column(header)


def read_entries(file: Path) -> Entries:
    """Numbers for labels are replaced by their names, if a list of classes lies beside the file."""
    if kind := _UNREAD.get(file.suffix.lower()):
        raise InputError(
            f"{file} is in {kind} format, which fieldfit does not read. Give a CSV file with the "
            "columns path and label."
        )
    found = (
        entries_of(exports.read_export(file))
        if file.suffix.lower() in exports.SUFFIXES
        else _from_text(file)
    )
    return replace(found, labels=lambda: _named(found.labels(), file))


def entries_of(table: Table) -> Entries:
    place = path_column(table)
    paths = table.cells(place)
    return Entries(table.source, paths, table.lines, lambda: label_cells(table, place), table)


def _from_text(file: Path) -> Entries:
    try:
        return entries_of(read_table(file, columns=("path", "label")))
    except NoHeader as error:
        no_header = error
    if (table := find_table(file, is_image)) is not None:
        return entries_of(table)
    if not is_workbook(file) and (lines := _from_lines(file)).paths:
        return lines
    if not is_workbook(file) and re.fullmatch(
        r"(\d+( [\d.]+){4,}\s*)+", read_text(file)[:200].rpartition("\n")[0]
    ):
        raise InputError(
            f"{file} holds YOLO's boxes or outlines. Give a table with path and label."
        )
    for header in PATH_HEADERS:
        try:
            return entries_of(read_table(file, columns=(header,)))
        except NoHeader:
            continue
    raise no_header


def _named(labels: list[str], file: Path) -> list[str]:
    beside = filter(Path.is_file, map(file.with_name, _CLASS_FILES))
    numbers = set(filter(None, labels))
    if not all(map(str.isdecimal, numbers)) or (own := next(beside, None)) is None:
        return labels
    classes = read_class_list(own)
    if numbers <= set(classes.names):
        return labels
    names = dict(zip(classes.values or range(len(classes.names)), classes.names, strict=True))
    if strays := [number for number in numbers if int(number) not in names]:
        raise InputError(f"{file} has the label {min(strays)}, which {own} does not name. Add it.")
    return [label and names[int(label)] for label in labels]


@dataclass(frozen=True)
class ListFile:
    root: Path
    paths: list[str]
    labels: Callable[[], list[str]]


def read_list_file(file: Path) -> ListFile:
    """Paths start from the list's folder, or else from the current one.

    Failing that, they name images anywhere below the list's folder.
    """
    entries = read_entries(file)
    paths = [path.replace("\\", "/") for path in entries.paths]
    for root in (file.parent, Path()):
        if not paths or any(
            is_image(p) and not is_address(p) and (root / p).exists() for p in paths[:100]
        ):
            for row, path in enumerate(paths):
                if not is_image(path):
                    raise _no_image(entries.where(row), path)
            return ListFile(root, paths, entries.labels)
    images = [each.relative_to(file.parent).as_posix() for each in search(file.parent).images]
    names, found = ImageNames(images, file.parent), []
    for row, path in enumerate(paths):
        places = names.find(path)
        if len(places) > 1:  # train.csv beside train_images/ and test_images/
            places = [
                p for p in places if images[p].lower().startswith(file.stem.lower())
            ] or places
        if len(places) > 1:
            raise InputError(
                f"{entries.where(row)}: '{path}' could be {listed(images[p] for p in places)}. "
                "Move the list into the folder of its images."
            )
        if not places:
            raise InputError(
                f"{file} lists '{path}', which is neither in {file.parent.absolute()} nor in the "
                "current folder. Move the list to where its paths start."
            )
        found.append(images[places[0]])
    return ListFile(file.parent, found, entries.labels)


@cache
def _line_pattern() -> re.Pattern[str]:
    """A path may hold spaces and commas, so it is its suffix that ends it."""
    suffixes = "|".join(map(re.escape, image_suffixes()))
    return re.compile(rf'"?(?P<path>.+(?:{suffixes}))"?(?P<rest>[\s,;|].*)?', re.IGNORECASE)


def _from_lines(file: Path) -> Entries:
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

    def labels() -> list[str]:
        return [_label(rest, f"{file}, line {number}") for number, rest in rests]

    return Entries(str(file), paths, [number for number, _ in rests], labels)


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
