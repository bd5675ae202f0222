"""Reading text, and the table in a file or a workbook: any separator, under a title, with gaps."""

import csv
import io
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, dropwhile, islice
from pathlib import Path
from statistics import multimode
from typing import TYPE_CHECKING, Any

from bs4.dammit import UnicodeDammit

from fieldfit._core.errors import InputError, import_extra, listed
from fieldfit._core.progress import log
from fieldfit._tables.cells import fold, guard, unguard

if TYPE_CHECKING:
    from pandas import DataFrame

SEPARATORS = "\t;,|"  # the comma comes late, since it also marks decimals
OPENING_ROWS = 60  # the header is sought among these
_TITLE_ROWS = 4
_END = "\uffff"  # no text holds it; a quote that is never closed swallows it
Record = tuple[int, list[str]]  # a row's number in its file, and its cells


class NoHeader(InputError):
    """The file may still be a list of another kind."""


def clean(cell: str) -> str:
    return unguard(cell.strip())


def header_key(header: str) -> str:
    return fold(header).replace("-", "")


@dataclass(frozen=True)
class Table:
    """`rows` hold cells as saved, one for each header; `column` and `cells` clean them."""

    source: str
    headers: list[str]
    rows: list[list[str]]
    lines: list[int]

    def __len__(self) -> int:
        return len(self.rows)

    def find(self, header: str) -> int | None:
        """The position of the column with this header, in any case."""
        wanted = header_key(header)
        found = [place for place, own in enumerate(self.headers) if header_key(own) == wanted]
        if len(found) > 1:
            raise InputError(f"{self.source} has {len(found)} columns named '{header}'. Keep one.")
        return found[0] if found else None

    def column(self, header: str) -> list[str]:
        """The cells under a header; all empty where the table has no such column."""
        place = self.find(header)
        return [""] * len(self) if place is None else self.cells(place)

    def cells(self, place: int) -> list[str]:
        return [clean(row[place]) for row in self.rows]

    def where(self, row: int) -> str:
        """The start of a message about a row, numbered as an editor shows it."""
        return f"{self.source}, row {self.lines[row]}"


def read_table(path: Path, *, columns: Sequence[str] = ()) -> Table:
    """Read a delimited text file or a workbook. `columns` are headers that it must have."""
    path = Path(path)
    openings, candidates = _readings(path)
    found = [
        (header, opening, candidate)
        for opening, candidate in zip(openings, candidates, strict=True)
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


def find_table(path: Path, is_value: Callable[[str], bool]) -> Table | None:
    """The table whose header lies above the first row with such a value, in any column.

    None for a text file that has no header of two columns or more.
    """
    found = []
    for opening, rest in zip(*_readings(path), strict=True):
        values = (
            i for i, (_, cells) in enumerate(opening) if any(map(is_value, map(clean, cells)))
        )
        first = next(values, None)
        if first is None:
            continue
        headers = [clean(cell) for cell in opening[first - 1][1]] if first else []
        if is_workbook(path) and len(headers) < 2:  # which has no plain lines to fall back on
            raise _no_header(path, [opening], ("path", "label"))
        if first and min(_extent(headers), len(opening[first][1])) > 1:
            found.append((headers, chain(opening[first:], _filled(rest))))
    return _table(path, *max(found, key=lambda one: _extent(one[0]))) if found else None


def read_rows(path: Path, is_header: Callable[[list[str]], bool]) -> list[list[str]] | None:
    """The cells of a table, from its header down if it has one, and less any title.

    None for lines that are not in columns.
    """
    readings = [[*opening, *_filled(rest)] for opening, rest in zip(*_readings(path), strict=True)]
    for records in readings:
        for start, (_, cells) in enumerate(records[:_TITLE_ROWS], start=1):
            if _extent(cells) > 1 and is_header(headers := list(map(clean, cells))):
                body = _table(path, headers, records[start:]).rows
                return [headers, *(list(map(clean, row)) for row in body)]
    for records in readings:
        rows = [list(map(clean, cells[: _extent(cells)])) for _, cells in records]
        body = list(dropwhile(lambda row: len(row) < 2, rows))
        if len(body) > max(1, len(rows) - _TITLE_ROWS) and len(set(map(len, body))) == 1:
            return body
        if is_workbook(path):
            return rows
    return None


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() in (".xlsx", ".xlsm")


def _readings(path: Path) -> tuple[list[list[Record]], list[Iterator[Record]]]:
    """For each sheet or separator, the opening rows, and the rest."""
    if is_workbook(path):
        candidates = _read_sheets(path)
    else:
        lines = [*io.StringIO(read_text(path), newline=""), _END]
        candidates = [_records(lines, separator) for separator in SEPARATORS]
    return [list(islice(_filled(candidate), OPENING_ROWS)) for candidate in candidates], candidates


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


def _no_header(path: Path, openings: list[list[Record]], columns: Sequence[str]) -> NoHeader:
    wanted = f"the headers {listed(columns)}" if columns else "a header for each column"
    first_rows = [opening[0] for opening in openings if opening]
    if not first_rows:
        return NoHeader(f"{path} is empty. Give a table with {wanted}.")
    line, cells = max(first_rows, key=lambda row: len(row[1]))
    return NoHeader(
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


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror}. Give the path of a readable file."
        ) from error


def read_text(path: Path) -> str:
    """The file's text, without a byte-order mark, and with its line ends as they are."""
    if not (content := read_bytes(path)):
        return ""
    # A fixed order, since statistical detection garbles files as short as a prior.
    decoded = UnicodeDammit(content, user_encodings=["utf-8", "cp1252"])
    text = decoded.unicode_markup or ""
    way_out = "Save it as UTF-8 (in Excel, as 'CSV UTF-8')."
    if "\0" in text or decoded.contains_replacement_characters:
        raise InputError(f"{path} is not a text file. {way_out}")
    if not (decoded.original_encoding or "utf").startswith("utf"):
        log.warning(f"{path} is read as {decoded.original_encoding}. Are names garbled? {way_out}")
    return text


def _read_sheets(path: Path) -> list[Iterator[Record]]:
    openpyxl = import_extra("openpyxl", "xlsx", f"Reading {path}")
    content = read_bytes(path)
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles, which do not matter here
            values = openpyxl.load_workbook(io.BytesIO(content), data_only=True)
            formulas = openpyxl.load_workbook(io.BytesIO(content))
    except Exception as error:  # openpyxl lets through whatever its zip and XML readers raise
        raise InputError(
            f"{path} is not a readable workbook ({error}). Save it again, as .xlsx or CSV."
        ) from error
    visible = [sheet for sheet in values.worksheets if sheet.sheet_state == "visible"]
    return [_sheet_records(path, sheet, formulas[sheet.title]) for sheet in visible]


def _sheet_records(path: Path, sheet: Any, formulas: Any) -> Iterator[Record]:
    for line, row in enumerate(sheet.iter_rows(min_row=1, min_col=sheet.min_column), start=1):
        for cell in row:
            never_computed = cell.value is None and cell.data_type == "n"
            if never_computed and formulas[cell.coordinate].data_type == "f":
                raise InputError(
                    f"{path}, row {line}: the formula in {cell.coordinate} has no saved value. "
                    "Open the workbook in a spreadsheet, and save it again."
                )
        yield line, [_text(cell) for cell in row]


def _text(cell: Any) -> str:
    if cell.value is None:
        return ""
    if isinstance(cell.value, int) and set(cell.number_format) == {"0"}:
        return str(cell.value).zfill(len(cell.number_format))  # 7, shown as 007
    return str(cell.value)


def frame_table(frame: "DataFrame", name: str) -> Table:
    """A DataFrame as the table that it would be saved as."""
    cells = frame.astype(object).where(frame.notna(), "").itertuples(index=False)
    rows = [[guard(str(cell)) for cell in row] for row in cells]
    return Table(
        name, [str(header) for header in frame.columns], rows, list(range(1, len(rows) + 1))
    )
