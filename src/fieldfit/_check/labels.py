"""A filled table of labels, as a person and a spreadsheet leave it."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path

from fieldfit._check.sample import Sample
from fieldfit._core.errors import InputError, listed, suggestion
from fieldfit._core.progress import log
from fieldfit._tables import Table, read_table
from fieldfit._tables.cells import fold, parse_number

NO_CLASS = -1
_NO_CLASS_WORDS = ("none", "no class")  # the second serves where a class is called "none"


class Names:
    """Finds a name exactly, or else by its loose form, or else as a spreadsheet's number."""

    def __init__(self, names: Sequence[str], loose: Callable[[str], str]) -> None:
        self._names = names
        self._forms: tuple[Callable[[str], Hashable], ...] = (str, loose, parse_number)
        self._indices: dict[int, dict[Hashable, list[int]]] = {}

    def find(self, text: str) -> list[int]:
        for level, form in enumerate(self._forms):
            if level not in self._indices:
                self._indices[level] = defaultdict(list)
                for index, name in enumerate(self._names):
                    self._indices[level][form(name)].append(index)
            if (key := form(text)) is not None and key in self._indices[level]:
                return self._indices[level][key]
        return []


def loose_path(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold().replace("\\", "/").removeprefix("./")


def read_labels(file: Path, sample: Sample) -> dict[int, int]:
    """The true class, or NO_CLASS, of each labelled row of the predictions."""
    table = read_table(file, columns=("path", "label"))
    known = sample.predictions["path"].tolist()
    paths, classes = Names(known, loose_path), Names(sample.classes, fold)
    cells = table.column("label")
    truth: dict[int, int] = {}
    first: dict[int, int] = {}
    for row, (path, cell) in enumerate(zip(table.column("path"), cells, strict=True)):
        if not cell:
            continue
        images = paths.find(path)  # several where a list file repeats an image
        if len({known[image] for image in images}) != 1:
            raise InputError(
                f"{table.where(row)}: the path '{path}' names no single image of {sample.folder}. "
                "Check that the file belongs to this run, and write paths as to-check.csv has them."
            )
        label = _class_of(cell, classes.find(cell), sample.classes, table.where(row))
        for image in images:
            earlier = first.setdefault(image, row)
            if truth.setdefault(image, label) != label:
                raise InputError(
                    f"{table.where(row)} labels {path} '{cell}', but row {table.lines[earlier]} "
                    f"labels it '{cells[earlier]}'. Keep one of them."
                )
    if not truth:
        raise InputError(f"{file} has no labels. Write each image's class in the column 'label'.")
    _refuse_own_predictions(table, truth, sample)
    _warn_of_lost_zeros(file, set(cells), sample.classes)
    return truth


def model_labels(sample: Sample, column: str, rows: Sequence[int]) -> list[int]:
    classes, where = Names(sample.classes, fold), str(sample.folder / "predictions.csv")
    cells = sample.predictions[column].iloc[list(rows)]
    return [_class_of(cell, classes.find(cell), sample.classes, where) for cell in cells]


def no_class_word(classes: Sequence[str]) -> str:
    taken = {fold(name) for name in classes}
    return next((word for word in _NO_CLASS_WORDS if fold(word) not in taken), _NO_CLASS_WORDS[-1])


def _class_of(cell: str, found: list[int], classes: Sequence[str], where: str) -> int:
    if len(found) > 1:
        raise InputError(
            f"{where}: the label '{cell}' could be any of {listed(classes[k] for k in found)}. "
            "Write it exactly; in a spreadsheet, format the column as text first."
        )
    if found:
        return found[0]
    if fold(cell) in map(fold, _NO_CLASS_WORDS):
        return NO_CLASS
    raise InputError(
        f"{where}: the label '{cell}' is no class of the model. {suggestion(cell, classes)} Write "
        f"'{no_class_word(classes)}' for an image of no class, or leave the cell empty."
    )


def _refuse_own_predictions(table: Table, truth: dict[int, int], sample: Sample) -> None:
    """predictions.csv has the same two columns, and would prove any run better."""
    whole = len(truth) == len(sample.predictions) and table.find("uncertainty") is not None
    if whole and list(truth.values()) == model_labels(sample, "label", list(truth)):
        raise InputError(
            f"{table.source} holds the adapted model's own predictions. Fill in "
            f"{sample.folder / 'to-check.csv'}, and give that."
        )


def _warn_of_lost_zeros(file: Path, cells: set[str], classes: Sequence[str]) -> None:
    for name in set(classes) - cells:
        if name.isdecimal() and (bare := str(int(name))) in cells and bare in classes:
            log.warning(
                f"{file}: '{bare}' is read as the class {bare}, but a spreadsheet saves the class "
                f"{name} that way too. If you typed that, format the column as text, and retype it."
            )
