"""A prior from a file, a dict or a DataFrame: each becomes a table of text, and is read alike."""

import dataclasses
import difflib
import math
import os
import re
from collections.abc import Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from fieldfit._core.errors import InputError, listed, suggestion
from fieldfit._core.files import PathLike
from fieldfit._core.prior import Prior
from fieldfit._core.progress import log
from fieldfit._priors.statements import COLUMNS, read_statements, resolve
from fieldfit._tables import Table, read_table
from fieldfit._tables.cells import parse_number
from fieldfit._tables.reading import frame_table, header_key

if TYPE_CHECKING:
    import pandas as pd

PriorSource: TypeAlias = "PathLike | Mapping[Any, Any] | pd.DataFrame"

_KNOWN = {header_key(column): column for column in COLUMNS} | {"minimum": "min", "maximum": "max"}
_PERCENT_HEADER = re.compile(r"(share|min|max)(?:imum)?[(\[]?(?:in)?(?:%|percent)[)\]]?")


def read_prior(source: PriorSource, classes: Sequence[str], tolerance: float = 0.1) -> Prior:
    """Read and check a prior. A dict is {class: {column: value}} or {class: share}."""
    if not isinstance(tolerance, Real) or not 0 <= float(tolerance) < math.inf:
        raise InputError(
            f"The tolerance is {tolerance!r}. Give a number of 0 or more, such as 0.1 for a tenth "
            "of each share."
        )
    table = _with_plain_headers(_as_table(source))
    if not any(any(table.column(column)) for column in COLUMNS):
        raise InputError(
            f"{table.source} says nothing about any class (its columns: {listed(table.headers)}). "
            f"Fill in at least one of {listed(COLUMNS)}."
        )
    classes = tuple(classes)
    return resolve(read_statements(table, classes), classes, tolerance, table.source)


def _as_table(source: PriorSource) -> Table:
    if isinstance(source, str | os.PathLike):
        return read_table(Path(source), columns=["class"])
    import pandas as pd

    if isinstance(source, Mapping | pd.Series):
        records = [_record(name, given) for name, given in source.items()]
        frame = pd.DataFrame(records, columns=["class", *COLUMNS], dtype=object)
    elif isinstance(source, pd.DataFrame):
        has_class = "class" in {header_key(str(header)) for header in source.columns}
        frame = source if has_class else source.rename_axis("class").reset_index()
        if not has_class and isinstance(source.index, pd.RangeIndex):
            raise InputError("The prior has no 'class' column. Add one, with the class names.")
    else:
        raise InputError(
            f"The prior is a {type(source).__name__}. Give a file's path, a DataFrame, or a dict "
            "such as {'ok': {'min': 0.85}}."
        )
    return frame_table(frame, "The prior")


def _record(name: object, given: object) -> dict[str, object]:
    record = {"class": name}
    for key, value in (given if isinstance(given, Mapping) else {"share": given}).items():
        if header_key(str(key)) not in _KNOWN:
            hint = suggestion(str(key), COLUMNS)
            raise InputError(f"The prior gives '{name}' an unknown '{key}'. {hint}")
        record[_KNOWN[header_key(str(key))]] = value
    return record


def _with_plain_headers(table: Table) -> Table:
    """Read `Minimum` as `min` and `share (%)` as percentages, and warn of likely misspellings."""
    headers, rows = list(table.headers), [list(row) for row in table.rows]
    for place, header in enumerate(table.headers):
        key = header_key(header)
        if key in _KNOWN:
            headers[place] = _KNOWN[key]
        elif percent := _PERCENT_HEADER.fullmatch(key):
            headers[place] = percent[1]
            for row, cell in zip(rows, table.cells(place), strict=True):
                row[place] = f"{cell}%" if cell and "%" not in cell else cell
        elif meant := [known for known in _KNOWN if known in key] or difflib.get_close_matches(
            key, _KNOWN, cutoff=0.75
        ):
            log.warning(
                f"{table.source}: the column '{header}' is ignored. If it is part of the prior, "
                f"name it '{_KNOWN[meant[0]]}'."
            )
        elif key != "class" and any(
            0 < (parse_number(cell) or 0) <= 1 for cell in table.cells(place)
        ):
            log.warning(
                f"{table.source}: the column '{header}' is ignored, though it may hold shares. A "
                f"prior's columns are {listed(COLUMNS)}."
            )
    return dataclasses.replace(table, headers=headers, rows=rows)
