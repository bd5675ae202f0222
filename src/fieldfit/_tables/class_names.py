"""Matching typed class names to a model's."""

import os
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from fieldfit._core.errors import InputError, listed, suggestion
from fieldfit._core.files import PathLike
from fieldfit._tables.cells import fold
from fieldfit._tables.class_lists import read_class_names
from fieldfit._tables.labels import means_no_class

_MOST_SYNONYMS = 12


def match_class(name: str, classes: Sequence[str]) -> int | None:
    """The index of `name` in `classes`, if exactly one fits it."""
    found = _candidates(name, classes)
    return found[0] if len(found) == 1 else None


def _candidates(name: str, classes: Sequence[str]) -> list[int]:
    """Exact matches, or loose ones, or else one of the synonyms in `mouse, computer mouse`."""
    exact, *loose = _indices(tuple(classes))
    key = fold(name)
    return exact.get(name, [])[:1] or next((each[key] for each in loose if key in each), [])


@lru_cache(maxsize=16)
def _indices(classes: tuple[str, ...]) -> list[dict[str, list[int]]]:
    levels: list[dict[str, list[int]]] = [defaultdict(list) for _ in range(4)]
    for index, name in enumerate(classes):
        first, *others = map(fold, name.split(", "))
        for level, keys in zip(levels, ([name], [fold(name)], [first], set(others)), strict=True):
            for key in keys:
                level[key].append(index)
    return levels


def chosen_classes(given: PathLike | Sequence[str], classes: Sequence[str], flag: str) -> list[int]:
    """From a file, a list or NAME,NAME to indices into `classes`, in the order given."""
    if isinstance(given, str | os.PathLike) and os.path.isfile(given):  # noqa: PTH113 - it may be no path
        lines = read_class_names(Path(given))
        names = [name for line in lines for name in _split(line, classes)]
    elif isinstance(given, str) and ("," in given or _candidates(given, classes)):
        names = _split(given, classes)
    elif isinstance(given, str | os.PathLike):
        raise InputError(f"{flag} '{given}' is not a file. Give one, or names with commas between.")
    else:
        names = list(map(str, given))
    chosen = []
    for name in names:
        found = _candidates(name, classes)
        if len(found) > 1:
            options = listed(f"'{classes[index]}'" for index in found)
            raise InputError(f"{flag}: '{name}' could be any of {options}. Write it in full.")
        if not found:
            synonyms = (part for each in classes for part in each.split(", "))
            raise InputError(
                f"{flag}: the model has no class '{name}'. {suggestion(name, synonyms)}"
            )
        chosen += found
    if len(chosen := list(dict.fromkeys(chosen))) < 2:
        raise InputError(f"{flag} names fewer than two classes. Give two or more.")
    return chosen


def added_classes(given: PathLike | Sequence[str], classes: Sequence[str]) -> list[str]:
    """The value of `--add-classes`: a file, a list or NAME,NAME."""
    if isinstance(given, str | os.PathLike) and os.path.isfile(given):  # noqa: PTH113
        names = read_class_names(Path(given))
    elif isinstance(given, os.PathLike) or str(given).lower().endswith((".txt", ".csv")):
        raise InputError(f"--add-classes '{given}' is not a file. Give one, or the names.")
    else:
        names = given.split(",") if isinstance(given, str) else list(map(str, given))
    if not (names := [name.strip() for name in names if name.strip()]):
        raise InputError("--add-classes names no class. Give names with commas between.")
    taken = {fold(name): name for name in classes}
    for name in names:
        if means_no_class(name):
            raise InputError(f"--add-classes: '{name}' is the label for no class. Choose another.")
        if fold(name) in taken:
            raise InputError(
                f"--add-classes: '{name}' is a class already, as '{taken[fold(name)]}'. Drop it."
            )
        taken[fold(name)] = name
    return names


def _split(text: str, classes: Sequence[str]) -> list[str]:
    """At commas, but for those inside a class's own name."""
    parts, names = text.split(","), []
    while parts:
        ends = range(min(len(parts), _MOST_SYNONYMS), 1, -1)
        end = next((end for end in ends if _candidates(",".join(parts[:end]), classes)), 1)
        names.append(",".join(parts[:end]).strip())
        del parts[:end]
    return list(filter(None, names))
