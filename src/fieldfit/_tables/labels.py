"""Labels as a person and a spreadsheet leave them."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from fieldfit._core.errors import InputError, listed, suggestion
from fieldfit._tables.cells import fold, parse_number

NO_CLASS = -1
MOST_LABELS = 5000  # that teach, since their kernel matrix is inverted
_NO_CLASS_WORDS = ("none", "no class")  # the second serves where a class is called "none"


class UnknownLabel(InputError):
    """Only `adapt` has a further way out."""


class Labels(NamedTuple):
    """By each image's place: its class or NO_CLASS. `listed` also has those left empty.

    An empty row was `skipped` if a later one has a label. The others may not have been reached.
    """

    classes: dict[int, int]
    listed: set[int]
    skipped: set[int]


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
