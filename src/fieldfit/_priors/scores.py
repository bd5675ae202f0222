"""A classifier's scores from a table: an id, then a probability for each class."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fieldfit._core.errors import InputError, listed
from fieldfit._core.files import PathLike
from fieldfit._core.progress import log
from fieldfit._tables import Table, read_table
from fieldfit._tables.cells import parse_number

LAYOUT = "Give an id in the first column, then a column of probabilities for each class."
OVERSHOOT = 1e-6  # of a probability computed in single precision


@dataclass(frozen=True)
class Scores:
    id_header: str
    ids: Any  # text from a file; a DataFrame's own values
    classes: list[str]
    values: np.ndarray


def read_scores(source: PathLike | pd.DataFrame) -> Scores:
    columns: Iterator[Any]
    if isinstance(source, pd.DataFrame):
        name, headers = "The scores", [str(header) for header in source.columns]
        columns = (source.iloc[:, place] for place in range(1, len(headers)))
        ids = source.iloc[:, 0].array if headers else []
        lines = list(range(1, len(source) + 1))
    elif isinstance(source, str | os.PathLike):
        table = _without_empty_margin(read_table(Path(source)))
        name, headers, ids, lines = table.source, table.headers, table.cells(0), table.lines
        columns = ([row[place] for row in table.rows] for place in range(1, len(headers)))
    else:
        raise InputError(f"The scores are a {type(source).__name__}. Give a path or a DataFrame.")
    if not lines:
        raise InputError(f"{name} has no row of scores under its header. {LAYOUT}")
    if headers[1:4] == ["label", "confidence", "uncertainty"]:
        raise InputError(
            f"{name} holds predictions, with no probability for each class. Write those with "
            "fieldfit predict --scores."
        )

    classes, values = [], []
    for header, cells in zip(headers[1:], columns, strict=True):
        numbers = _numbers(cells)
        if np.isnan(numbers).all():
            if header:
                log.warning(f"{name}: the column '{header}' holds no numbers, and is ignored.")
            continue
        wrong = ~((numbers >= -OVERSHOOT) & (numbers <= 1 + OVERSHOOT))
        if wrong.any():
            row = int(wrong.argmax())
            raise InputError(
                f"{name}, row {lines[row]}: '{list(cells)[row]}' under '{header}' is not a "
                "probability. Write it as 0.25 or 25%; turn logits into probabilities with a "
                "softmax; delete totals, and columns of numbers that are no class."
            )
        classes.append(header)
        values.append(numbers)
    _check_classes(classes, name)
    scores = Scores(headers[0] or "id", ids, classes, np.column_stack(values))
    _check_totals(scores, name, lines)
    return scores


def _without_empty_margin(table: Table) -> Table:
    """Drop the blank columns to the left of a table that does not start in column A."""
    while not table.headers[0] and not any(table.cells(0)):
        table = Table(table.source, table.headers[1:], [row[1:] for row in table.rows], table.lines)
    return table


def _numbers(cells: Any) -> np.ndarray:
    """NaN where a cell is no number."""
    try:
        return np.array(cells, dtype=np.float64)
    except (TypeError, ValueError):
        return np.array([parse_number(str(cell).strip()) for cell in cells], dtype=np.float64)


def _check_classes(classes: list[str], name: str) -> None:
    if len(classes) < 2:
        raise InputError(f"{name} has scores for fewer than two classes. {LAYOUT}")
    if "" in classes:
        raise InputError(f"{name} has a column of scores with no header. Head it by its class.")
    shares = [parse_number(header) for header in classes]
    if None not in shares and abs(sum(filter(None, shares)) - 1) < 0.02 and 1 not in shares:
        raise InputError(
            f"{name} starts with scores ({listed(classes)}) where the class names belong. "
            "Add a header row."
        )
    if repeated := [header for header, count in Counter(classes).items() if count > 1]:
        raise InputError(f"{name} has more than one column named '{repeated[0]}'. Keep one.")


def _check_totals(scores: Scores, name: str, lines: list[int]) -> None:
    """Rows that do not add up to 1 may be meant, or may show a column too few or too many."""
    totals = scores.values.sum(axis=1)
    astray = abs(totals - 1) > max(0.02, 0.005 * len(scores.classes))
    first = _numbers(scores.ids[:1000])
    if (first % 1 > 0).any() and (abs(first + totals[:1000] - 1) < 0.02).all():
        raise InputError(
            f"{name} has no ids: its first column, '{scores.id_header}', holds scores. {LAYOUT}"
        )
    if astray.any():
        row = int(astray.argmax())
        log.warning(
            f"{name}: {astray.sum()} rows do not add up to 1, such as row {lines[row]} "
            f"({totals[row]:.3g}). Check that the classes are {listed(scores.classes)}."
        )
