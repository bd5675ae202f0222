"""The rows of a prior's table: each is parsed and checked, and all are resolved to a `Prior`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from graphlib import CycleError
from itertools import pairwise

import numpy as np

from fieldfit._core.errors import InputError, listed, suggestion
from fieldfit._core.ordering import Ordering, Relation
from fieldfit._core.prior import Prior
from fieldfit._tables import Table
from fieldfit._tables.cells import fold, parse_number, parse_whole_numbers
from fieldfit._tables.class_names import match_class

SHARE_COLUMNS = ("share", "min", "max")
COLUMNS = (*SHARE_COLUMNS, "count", "rank", "at_least")
NOISE = 1e-12  # of sums in floating point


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


Statements = dict[int, Statement]  # by class index


def read_statements(table: Table, classes: Sequence[str]) -> Statements:
    cells = {column: table.column(column) for column in ("class", *COLUMNS)}
    counts = parse_whole_numbers(cells["count"])
    statements: dict[int, Statement] = {}
    for row, name in enumerate(cells["class"]):
        given = {column: cells[column][row] for column in COLUMNS}
        if fold(name) == "total" and match_class(name, classes) is None:
            continue  # a spreadsheet's sum
        if not name and not any(given.values()):
            continue  # a note in another column
        where = table.where(row)
        index = _class(name, classes, where)
        if index in statements:
            raise InputError(
                f"{where}: '{name}' is also in {statements[index].label}. Keep one row a class."
            )
        if given["count"] and counts[row] is None:
            raise InputError(
                f"{where}: count '{given['count']}' is not plainly a whole number of 0 or more. "
                "Write it in digits alone, such as 1200."
            )
        share, least, most = (_share(given[column], column, where) for column in SHARE_COLUMNS)
        values = ", ".join(f"{column} {text}" for column, text in given.items() if text)
        statements[index] = Statement(
            label=f"row {table.lines[row]} ({name}{': ' if values else ''}{values})",
            share=share,
            min=least,
            max=most,
            count=counts[row],
            rank=_rank(given["rank"], where),
            at_least=_at_least(given["at_least"], classes, where),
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


def resolve(given: Statements, classes: tuple[str, ...], tolerance: float, source: str) -> Prior:
    least, most = np.zeros(len(classes)), np.ones(len(classes))
    for index, row in given.items():
        least[index], most[index] = row.min or 0.0, 1.0 if row.max is None else row.max
    shares = _undo_rounding(_shares(given, classes, source), least, most, tolerance)
    lower = np.fmax(least, shares * (1 - tolerance))  # fmax passes over NaN, an unknown share
    upper = np.fmin(most, shares * (1 + tolerance))
    ordering = _ordering(given, len(classes), source)
    _check_feasible(given, lower, upper, ordering, source)
    return Prior(classes, np.minimum(lower, upper), upper, ordering)


def _rows(given: Statements, indices: Iterable[int]) -> str:
    chosen = set(indices)
    return listed(row.label for index, row in given.items() if index in chosen)


def _shares(given: Statements, classes: tuple[str, ...], source: str) -> np.ndarray:
    shares, counts = np.full((2, len(classes)), np.nan)
    for index, row in given.items():
        shares[index], counts[index] = np.array([row.share, row.count], dtype=float)
    if np.isnan(counts).all():
        return shares
    if missing := [classes[index] for index in np.flatnonzero(np.isnan(counts))]:
        raise InputError(
            f"{source} has no count for {listed(missing)}. Counts become shares only if every "
            "class has one: add them (0 for an absent class), or use the 'share' column."
        )
    if not counts.any():
        raise InputError(f"{source}: every count is 0. Give the counts of an earlier period.")
    counted = counts / counts.sum()
    if disputed := np.flatnonzero(abs(shares - counted) > 0.01).tolist():
        raise InputError(
            f"{source}: share and count disagree in {_rows(given, disputed)}. Keep one of the two "
            "columns."
        )
    return counted


def _undo_rounding(
    shares: np.ndarray, least: np.ndarray, most: np.ndarray, tolerance: float
) -> np.ndarray:
    """Scale shares such as 33%, 33%, 33% to fit, where only their rounding keeps them from it."""
    known = shares[~np.isnan(shares)]
    total = known.sum()
    room = 1 - most[np.isnan(shares)].sum(), 1 - least[np.isnan(shares)].sum()
    if not total or (total * (1 + tolerance) >= room[0] and total * (1 - tolerance) <= room[1]):
        return shares
    decimals = next((d for d in range(2, 9) if abs(known - known.round(d)).max() < NOISE), 9)
    rounding = max(0.01, np.count_nonzero(known) * 0.5 * 10.0**-decimals)
    fitting = np.clip(total, *room)
    return (
        shares * fitting / total
        if fitting > 0 and abs(fitting - total) <= rounding + NOISE
        else shares
    )


def _ordering(given: Statements, class_count: int, source: str) -> Ordering:
    tiers: dict[float, list[int]] = {}
    steps: list[Relation] = []
    for index, row in sorted(given.items()):
        if row.rank is not None:
            tiers.setdefault(row.rank, []).append(index)
        if row.at_least is not None:
            steps.append(((index,), (row.at_least,)))
    steps += pairwise(tuple(tiers[rank]) for rank in sorted(tiers))
    try:
        return Ordering(class_count, steps)
    except CycleError as error:
        raise InputError(
            f"{source}: the order runs in a circle through {_rows(given, error.args[1])}. Remove "
            "one of these orders. To make classes equally common, give them the same share."
        ) from error


def _check_feasible(
    given: Statements, lower: np.ndarray, upper: np.ndarray, ordering: Ordering, source: str
) -> None:
    least, most = ordering.tighten(lower, upper)
    if (lower > upper + NOISE).any():
        clash = lower > upper + NOISE
        cause, way_out = "the lowest share is above the highest", "Correct one of the values"
    elif (least > most + NOISE).any():
        worst = np.argmax(least - most)
        clash = (least >= least[worst]) & (most <= most[worst])
        cause, way_out = "the order goes against the shares", "Change the order or the shares"
    elif least.sum() > 1 + NOISE:
        clash = least > 0
        cause = f"the shares add up to at least {100 * least.sum():.6g}%"
        way_out = "Lower some of them, so that 100% is enough"
    elif most.sum() < 1 - NOISE:
        clash = most < 1
        cause = f"the shares of all classes add up to at most {100 * most.sum():.6g}%"
        way_out = "Raise some of them, or leave a class out to take the rest"
    else:
        return
    rows = _rows(given, np.flatnonzero(clash).tolist())
    raise InputError(f"{source} cannot be met: {cause}, in {rows}. {way_out}.")
