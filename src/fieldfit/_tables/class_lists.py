"""A list of classes in the order of a model's outputs: lines, a table, JSON or YAML."""

import json
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from fieldfit._core.errors import InputError, listed, refusing
from fieldfit._core.files import PathLike
from fieldfit._core.task import IGNORED
from fieldfit._tables.cells import parse_whole_numbers
from fieldfit._tables.reading import header_key, is_workbook, read_rows, read_text

MOST_CLASSES = 30_000
Colour = tuple[int, int, int]

_GAP = r"[\s,;:=]+"
_RGB = rf"(?P<r>\d{{1,3}}){_GAP}(?P<g>\d{{1,3}}){_GAP}(?P<b>\d{{1,3}})"
_HEX = r"#(?P<hex>[0-9a-fA-F]{6})"
_COLOURED = (
    rf"(?P<name>.+?){_GAP}{_RGB}:*",
    rf"{_RGB}{_GAP}(?P<name>.+)",
    rf"(?P<name>.+?){_GAP}{_HEX}",
)
_NUMBERED = (rf"(?P<number>\d+)[.)]?{_GAP}(?P<name>\S.*)", rf"(?P<name>.+?){_GAP}(?P<number>\d+)")
_NAME_HEADERS = ("name", "names", "classname", "labelname", "class", "classes", "label", "labels")
_NUMBER_HEADERS = ("index", "idx", "id", "classid", "labelid", "value", "pixelvalue", "")
_COLOUR_HEADERS = ("r", "g", "b", "red", "green", "blue", "color", "colour")
_LIST_KEYS = ("id2label", "class_to_idx", "label2id", "names", "classes", "labels", "categories")
_VOID = ("ignore", "ignored", "unlabeled", "unlabelled", "void")


@dataclass(frozen=True)
class ClassList:
    """`values` are the classes' numbers, if they were given. `ignored` values are of no class."""

    names: tuple[str, ...]
    colours: tuple[Colour, ...] | None = None
    values: tuple[int, ...] | None = None
    ignored: frozenset[int] = frozenset()


class _Entry(NamedTuple):
    name: str
    number: int | None = None
    colour: Colour | None = None


def read_class_list(source: PathLike | Sequence[str]) -> ClassList:
    if not isinstance(source, str | os.PathLike):
        return _checked(ClassList(tuple(str(name) for name in source)), "classes")
    path = Path(source)
    if len(entries := _entries(path)) == 1:  # all on one line
        entries = [_Entry(_unquoted(name.strip())) for name in re.split("[,;\t]", entries[0].name)]
    return _checked(_in_order(entries, path), path)


def read_class_names(path: Path) -> list[str]:
    """The names alone, of a list that need not be whole."""
    return [entry.name for entry in _entries(path) if entry.name]


def _entries(path: Path) -> list[_Entry]:
    text = "" if is_workbook(path) else read_text(path).strip()
    if path.suffix.lower() in (".json", ".yaml", ".yml") or text[:1] + text[-1:] in ("{}", "[]"):
        return _from_data(text, path)
    rows = read_rows(path, _is_header)
    raw = text.splitlines() or [" ".join(row) for row in rows or ()]
    lines = [line for each in raw if (line := each.strip().strip(",;")) and line[:2] != "# "]
    if any(_all_match(pattern, lines) for pattern in _COLOURED):  # whose gaps may differ
        rows = None
    return (rows and _from_columns(rows, path)) or _from_lines(lines, path)


def _from_lines(lines: list[str], path: Path) -> list[_Entry]:
    words = set(re.split(r'[\s,;"_]+', lines[0].lower())) if lines else set()
    if words & {*_NAME_HEADERS} and words <= {*_NAME_HEADERS, *_NUMBER_HEADERS, *_COLOUR_HEADERS}:
        lines = lines[1:]
    entries = [_Entry(line) for line in lines]
    for pattern in _COLOURED:
        if matches := _all_match(pattern, lines):
            entries = [_Entry(match["name"], None, _colour(match, path)) for match in matches]
            break
    for pattern in _NUMBERED:
        matches = _all_match(pattern, [entry.name for entry in entries])
        # Otherwise the numbers are part of the names, as in `stage 1` or `30 mph`.
        distinct = len({match["name"] for match in matches}) == len(entries)
        if distinct and _are_consecutive([int(match["number"]) for match in matches]):
            pairs = zip(matches, entries, strict=True)
            entries = [_Entry(m["name"], int(m["number"]), entry.colour) for m, entry in pairs]
            break
    return [entry._replace(name=_unquoted(entry.name)) for entry in entries]


def _all_match(pattern: str, lines: Sequence[str]) -> list[re.Match[str]]:
    matches = [match for line in lines if (match := re.fullmatch(pattern, line))]
    return matches if len(matches) == len(lines) else []


def _unquoted(name: str) -> str:
    return name[1:-1] if len(name) > 2 and name[0] == name[-1] == "'" else name.strip('"“”')


def _is_header(cells: list[str]) -> bool:
    keys = [header_key(cell) for cell in cells if cell]
    known = set(keys) & {*_NAME_HEADERS, *_NUMBER_HEADERS}
    return bool(known) and not any(map(str.isdecimal, keys))


def _whole(column: Sequence[str]) -> list[Any]:
    """Its whole numbers, or nothing if a cell holds anything else."""
    numbers = parse_whole_numbers(list(column))
    return [] if None in numbers else numbers


def _from_columns(rows: list[list[str]], path: Path) -> list[_Entry] | None:
    """None where the separators may as well belong to the names."""
    has_header = _is_header(rows[0])
    columns = list(zip(*rows[has_header:], strict=False))
    numbers = list(filter(_whole, columns))
    hexes = [column for column in columns if _all_match(_HEX, column)]
    texts = [column for column in columns if any(column) and column not in numbers + hexes]
    if len(columns) < 2 or not (has_header or len(numbers) in (1, 3, 4)):
        return None
    indices, parts = numbers[: len(numbers) != 3], numbers[-3:]
    if has_header:
        named = dict(zip(map(header_key, rows[0]), columns, strict=True))
        offered = [named[key] for key in _NAME_HEADERS if key in named]
        texts = [column for column in offered if column in texts][:1] or texts or offered[:1]
        counters = [named[key] for key in (*_NUMBER_HEADERS, *_NAME_HEADERS) if key in named]
        indices = [column for column in counters if column in numbers and column not in texts]
        parts = [named[key] for key in _COLOUR_HEADERS[:6] if key in named]
        for key, column in named.items():
            partly = column not in numbers and any(_whole([cell]) for cell in column)
            if (key in _NUMBER_HEADERS and partly) or (column in parts and column not in numbers):
                odd = next((cell for cell in column if not _whole([cell])), column[0])
                raise InputError(f"{path} has '{odd}' under '{key}'. Give a whole number there.")
    if len(texts) != 1:
        if not texts:
            return None
        raise InputError(
            f"{path} has several columns of text: {listed(column[0] for column in texts)}. Add a "
            "header row that calls one of them name."
        )
    colours = _all_match(_HEX, hexes[0]) if hexes else []
    colours = colours or _all_match(
        _RGB, [" ".join(map(str, rgb)) for rgb in zip(*map(_whole, parts), strict=True)]
    )
    order = _whole(indices[0]) if indices else None
    return [
        _Entry(
            _unquoted(name),
            order[row] if order else None,
            _colour(colours[row], path) if colours else None,
        )
        for row, name in enumerate(texts[0])
    ]


def _from_data(text: str, path: Path) -> list[_Entry]:
    """A list, {index: name}, {name: index}, {index: [id, name]}, or one of them in a config."""
    with refusing(f"{path} is no list of classes", "List them one a line."):
        # The base loader leaves `no` and `007` as text.
        is_json = path.suffix.lower() == ".json"
        data: Any = json.loads(text) if is_json else yaml.load(text, yaml.BaseLoader)
        if isinstance(data, dict):
            data = next((data[k] for k in _LIST_KEYS if isinstance(data.get(k), dict | list)), data)
        if isinstance(data, list):
            return [_item(each) for each in data]
        if not all(map(str.isdecimal, data)) or all(isinstance(v, int) for v in data.values()):
            return [_Entry(name, int(number)) for name, number in data.items()]
        entries = [_item(each)._replace(number=int(key)) for key, each in data.items()]
    # ImageNet's list has two classes called crane, which their ids tell apart.
    uses = Counter(entry.name for entry in entries)
    return [
        entry._replace(name=f"{entry.name} ({each[0]})")
        if uses[entry.name] > 1 and isinstance(each, list)
        else entry
        for entry, each in zip(entries, data.values(), strict=True)
    ]


def _item(item: Any) -> _Entry:
    if isinstance(item, dict):
        number = item.get("index", item.get("id"))
        return _Entry(str(item["name"]), None if number is None else int(number))
    if isinstance(item, list):
        first, item = item
        if isinstance(item, int):
            return _Entry(str(first), item)
        return _Entry(str(item), first if isinstance(first, int) else None)
    return _Entry(str(item))


def _colour(match: re.Match[str], path: Path) -> Colour:
    if "hex" in match.re.groupindex:
        red, green, blue = bytes.fromhex(match["hex"])
    else:
        red, green, blue = (int(match[channel]) for channel in "rgb")
    if max(red, green, blue) > 255:
        raise InputError(f"{path}: '{match[0]}' is no colour. Each part runs from 0 to 255.")
    return red, green, blue


def _are_consecutive(numbers: Sequence[int]) -> bool:
    """From 0 or from 1. A mask's 255 may follow them."""
    ordered = sorted(numbers)
    ordered = ordered[: -1 if ordered[-1:] == [IGNORED] else None]
    return ordered in (list(range(len(ordered))), list(range(1, len(ordered) + 1)))


def _in_order(entries: list[_Entry], path: Path) -> ClassList:
    if not all(entry.name for entry in entries):
        raise InputError(f"{path} has a row without a name. Name its class, or remove the row.")
    numbers = [entry.number for entry in entries if entry.number is not None]
    ignored = set()
    if numbers:
        if len(numbers) < len(entries) or not _are_consecutive(numbers):
            raise InputError(
                f"{path} numbers its classes {listed(numbers)}. Number them from 0 or from 1 "
                "without gaps, or list the names alone, one a line."
            )
        entries = sorted(entries, key=lambda entry: entry.number or 0)
        numbers.sort()
        if numbers[-1] == IGNORED and entries[-1].name.lower() in _VOID:
            ignored.add(numbers.pop())
            entries.pop()
        ignored |= {0} - set(numbers)
    colours = tuple(entry.colour for entry in entries if entry.colour)
    names = tuple(entry.name for entry in entries)
    return ClassList(names, colours or None, tuple(numbers) or None, frozenset(ignored))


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
