"""The rows of a prior's table, parsed and checked one at a time."""

from collections.abc import Sequence
from dataclasses import dataclass

from fieldfit._core.errors import InputError, suggestion
from fieldfit._core.names import fold, match_class
from fieldfit._core.tables import Table
from fieldfit._core.tables.numbers import parse_number, parse_whole_numbers

SHARE_COLUMNS = ("share", "min", "max")
COLUMNS = (*SHARE_COLUMNS, "count", "rank", "at_least")


@dataclass(frozen=True)
class Statement:
    """What one row says about one class."""

    label: str  # how messages name the row
    share: float | None
    min: float | None
    max: float | None
    count: int | None
    rank: float | None
    at_least: int | None


def read_statements(table: Table, classes: Sequence[str]) -> dict[int, Statement]:
    """The statements by class index."""
    cells = {column: table.column(column) for column in ("class", *COLUMNS)}
    counts = parse_whole_numbers(cells["count"])
    statements: dict[int, Statement] = {}
    for row, name in enumerate(cells["class"]):
        said = {column: cells[column][row] for column in COLUMNS}
        if fold(name) == "total" and match_class(name, classes) is None:
            continue  # a spreadsheet's sum
        if not name and not any(said.values()):
            continue  # a note in another column
        where = table.where(row)
        index = _class(name, classes, where)
        if index in statements:
            raise InputError(
                f"{where}: '{name}' is also in {statements[index].label}. Keep one row a class."
            )
        if said["count"] and counts[row] is None:
            raise InputError(
                f"{where}: count '{said['count']}' is not plainly a whole number of 0 or more. "
                "Write it in digits alone, such as 1200."
            )
        share, least, most = (_share(said[column], column, where) for column in SHARE_COLUMNS)
        values = ", ".join(f"{column} {text}" for column, text in said.items() if text)
        statements[index] = Statement(
            label=f"row {table.lines[row]} ({name}{': ' if values else ''}{values})",
            share=share,
            min=least,
            max=most,
            count=counts[row],
            rank=_rank(said["rank"], where),
            at_least=_at_least(said["at_least"], classes, where),
        )
    return statements


def _class(name: str, classes: Sequence[str], where: str) -> int:
    if not name:
        raise InputError(f"{where} names no class. Fill in its class, or delete the row.")
    index = match_class(name, classes)
    if index is None:
        raise InputError(f"{where}: there is no class '{name}'. {suggestion(name, classes)}")
    return index


def _at_least(text: str, classes: Sequence[str], where: str) -> int | None:
    if not text:
        return None
    if match_class(text, classes) is None and parse_number(text) is not None:
        raise InputError(
            f"{where}: at_least takes the name of another class, and '{text}' is none. "
            "Put a lowest share under 'min'."
        )
    return _class(text, classes, where)


def _share(text: str, column: str, where: str) -> float | None:
    if not text:
        return None
    value = parse_number(text)
    if value is not None and 0 <= value <= 1:
        return value
    if value is not None and 1 < value <= 100 and "%" not in text:
        raise InputError(
            f"{where}: {column} '{text}' is more than 1. Write {value / 100:g} or {value:g}%."
        )
    raise InputError(
        f"{where}: {column} '{text}' is not a share from 0 to 1. Write it as 0.25 or 25%, or "
        "leave the cell empty."
    )


def _rank(text: str, where: str) -> float | None:
    if not text:
        return None
    value = parse_number(text)
    if value is None or value < 1:
        raise InputError(
            f"{where}: rank '{text}' is not a number from 1 up. Give the commonest class rank 1."
        )
    return value
