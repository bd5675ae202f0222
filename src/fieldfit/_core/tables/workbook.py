"""The sheets of an Excel workbook as rows of text."""

import io
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fieldfit._core.errors import InputError, import_extra
from fieldfit._core.tables.text import read_bytes

Record = tuple[int, list[str]]  # a row's number in its file, and its cells


def read_sheets(path: Path) -> list[Iterator[Record]]:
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
    return [_records(path, sheet, formulas[sheet.title]) for sheet in visible]


def _records(path: Path, sheet: Any, formulas: Any) -> Iterator[Record]:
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
