"""Class names: a list in the order of a model's outputs, and matching a typed name to it."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from fieldfit._core.errors import InputError, listed
from fieldfit._core.files import PathLike, read_json
from fieldfit._tables.cells import fold
from fieldfit._tables.reading import read_text

MOST_CLASSES = 30_000
Colour = tuple[int, int, int]

_GAP = r"[\s,;]+"
_RGB = rf"(?P<r>\d{{1,3}}){_GAP}(?P<g>\d{{1,3}}){_GAP}(?P<b>\d{{1,3}})"
_COLOURED = [
    re.compile(rf"(?P<name>.+?){_GAP}{_RGB}"),
    re.compile(rf"{_RGB}{_GAP}(?P<name>.+)"),
    re.compile(rf"(?P<name>.+?){_GAP}#(?P<hex>[0-9a-fA-F]{{6}})"),
]
_NUMBERED = re.compile(r"(\d+)[\s,;:]+(\S.*)")
_HEADER = re.compile(
    rf"((id|index){_GAP})?(class|classes|name|label|labels|class[ _]name)"
    rf"({_GAP}(r{_GAP}g{_GAP}b|red{_GAP}green{_GAP}blue|colou?r))?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class ClassList:
    names: tuple[str, ...]
    colours: tuple[Colour, ...] | None = None


def read_class_list(source: PathLike | Sequence[str]) -> ClassList:
    """One class a line: `NAME`, `INDEX NAME`, `NAME R G B`, `R G B NAME` or `NAME #RRGGBB`."""
    if not isinstance(source, str | os.PathLike):
        return _checked(ClassList(tuple(str(name) for name in source)), "classes")
    path = Path(source)
    if path.suffix.lower() == ".json":
        return _checked(ClassList(_from_json(path)), path)
    lines = [line for raw in read_text(path).splitlines() if (line := raw.strip().rstrip(",;"))]
    if lines and _HEADER.fullmatch(lines[0].replace('"', "")):
        lines = lines[1:]
    colours = None
    for pattern in _COLOURED:
        matches = [match for line in lines if (match := pattern.fullmatch(line))]
        if lines and len(matches) == len(lines):
            lines = [match["name"] for match in matches]
            colours = tuple(_colour(match, path) for match in matches)
            break
    numbered = [match for line in lines if (match := _NUMBERED.fullmatch(line))]
    order = list(range(len(lines)))
    if sorted(int(match[1]) for match in numbered) == order:
        lines = [match[2] for match in numbered]
        order.sort(key=lambda line: int(numbered[line][1]))
    names = tuple(lines[line].strip('"') for line in order)
    return _checked(ClassList(names, colours and tuple(colours[line] for line in order)), path)


def _from_json(path: Path) -> tuple[str, ...]:
    """{index: name}, as in `id2label`, or {name: index}, as in `class_to_idx`."""
    table = read_json(path)
    by_index = {str(v): k for k, v in table.items() if isinstance(v, int)} or table
    if set(by_index) != {str(index) for index in range(len(table))}:
        raise InputError(f"{path} must number its classes from 0, or list them one a line.")
    return tuple(str(by_index[str(index)]) for index in range(len(table)))


def _colour(match: re.Match[str], path: Path) -> Colour:
    if "hex" in match.re.groupindex:
        red, green, blue = bytes.fromhex(match["hex"])
    else:
        red, green, blue = (int(match[channel]) for channel in "rgb")
    if max(red, green, blue) > 255:
        raise InputError(f"{path}: '{match[0]}' is no colour. Each part runs from 0 to 255.")
    return red, green, blue


def _checked(classes: ClassList, where: object) -> ClassList:
    if not 2 <= len(classes.names) <= MOST_CLASSES:
        raise InputError(
            f"{where} names {len(classes.names)} classes. List from 2 to {MOST_CLASSES:,}, one a "
            "line, in the order of the model's outputs."
        )
    repeated = [name for name, count in Counter(classes.names).items() if count > 1]
    if repeated:
        raise InputError(f"{where} repeats {listed(repeated)}. Give each class its own name.")
    return classes


def match_class(name: str, classes: Sequence[str]) -> int | None:
    """The index of `name` in `classes`: an exact match, or else the only loose one."""
    exact, loose = _indices(tuple(classes))
    return exact[name] if name in exact else loose.get(fold(name))


@lru_cache(maxsize=16)
def _indices(classes: tuple[str, ...]) -> tuple[dict[str, int], dict[str, int | None]]:
    exact: dict[str, int] = {}
    loose: dict[str, int | None] = {}
    for index, name in enumerate(classes):
        exact.setdefault(name, index)
        folded = fold(name)
        loose[folded] = None if folded in loose else index
    return exact, loose
