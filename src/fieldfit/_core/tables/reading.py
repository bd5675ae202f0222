"""Finding the table in a file as people save it: any separator, under a title, with gaps."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from statistics import multimode

from fieldfit._core.errors import InputError, listed
from fieldfit._core.tables.table import Table, clean, header_key
from fieldfit._core.tables.text import read_text
from fieldfit._core.tables.workbook import Record, read_sheets

SEPARATORS = "\t;,|"  # the comma comes late, since it also marks decimals
OPENING_ROWS = 60  # the header is sought among these
_END = "\uffff"  # no text holds it; a quote that is never closed swallows it


def read_table(path: Path, *, columns: Sequence[str] = ()) -> Table:
    """Read a delimited text file or a workbook. `columns` are headers that it must have."""
    path = Path(path)
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        readings = read_sheets(path)
    else:
        lines = [*io.StringIO(read_text(path), newline=""), _END]
        readings = [_records(lines, separator) for separator in SEPARATORS]

    openings = [list(islice(_filled(reading), OPENING_ROWS)) for reading in readings]
    found = [
        (header, opening, reading)
        for opening, reading in zip(openings, readings, strict=True)
        if (header := _find_header(opening, columns)) is not None
    ]
    if not found:
        raise _no_header(path, openings, columns)
    # Named columns prove a header, so the widest wins. Without them, a wrong separator gives
    # itself away by passing over the real header.
    (line, headers), opening, rest = min(
        found, key=lambda one: -_extent(one[0][1]) if columns else one[0][0]
    )
    body = chain((record for record in opening if record[0] > line), _filled(rest))
    return _table(path, [clean(header) for header in headers], body)


def _records(lines: list[str], separator: str) -> Iterator[Record]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if cells != [_END]:
                yield line, cells
            line = reader.line_num + 1
    except csv.Error:  # a cell past the size limit, which is an open quote in a long file
        yield line, [_END]


def _filled(records: Iterable[Record]) -> Iterator[Record]:
    return (record for record in records if any(map(str.strip, record[1])))


def _extent(cells: list[str]) -> int:
    return max(place for place, cell in enumerate(cells, start=1) if cell.strip())


def _find_header(opening: list[Record], columns: Sequence[str]) -> Record | None:
    """The first row that has `columns` and, unlike a title, reaches as far as most rows do."""
    if not opening:
        return None
    usual = max(multimode(_extent(cells) for _, cells in opening))
    wanted = {header_key(column) for column in columns}
    named = [row for row in opening if wanted <= {header_key(clean(cell)) for cell in row[1]}]
    if columns:
        return max(named, key=lambda row: min(_extent(row[1]), max(usual, 2)), default=None)
    return next(row for row in named if _extent(row[1]) >= usual) if usual > 1 else None


def _no_header(path: Path, openings: list[list[Record]], columns: Sequence[str]) -> InputError:
    wanted = f"the headers {listed(columns)}" if columns else "a header for each column"
    first_rows = [opening[0] for opening in openings if opening]
    if not first_rows:
        return InputError(f"{path} is empty. Give a table with {wanted}.")
    line, cells = max(first_rows, key=lambda row: len(row[1]))
    return InputError(
        f"{path} has no row with {wanted}: row {line} holds '{listed(cells)[:100]}'. Put that "
        "row above the values, and separate cells by commas, semicolons or tabs."
    )


def _table(path: Path, headers: list[str], body: Iterable[Record]) -> Table:
    width = len(headers)
    rows, lines = [], []
    for line, cells in body:
        if cells[-1].endswith(_END):
            raise InputError(f'{path}, row {line}: a quote (") is never closed. Remove it.')
        if len(cells) > width and _extent(cells) > width:
            raise InputError(
                f"{path}, row {line} has {_extent(cells)} cells ({listed(cells)}) under {width} "
                "headers. Put quotes round a cell that holds the separator, such as a decimal "
                "comma, or add the missing header."
            )
        rows.append(cells if len(cells) == width else (cells + [""] * width)[:width])
        lines.append(line)
    return Table(str(path), headers, rows, lines)
