"""Results as plain UTF-8 CSV that a spreadsheet can open safely."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fieldfit._core.errors import InputError
from fieldfit._core.files import atomic_file
from fieldfit._tables.cells import guard, spelled_out

if TYPE_CHECKING:
    import pandas as pd


def table_text(frame: "pd.DataFrame") -> str:
    safe = frame.rename(columns=_safe)
    for place, dtype in enumerate(frame.dtypes):
        if dtype.kind == "O":
            safe.isetitem(place, frame.iloc[:, place].astype(object).map(_safe).to_numpy())
    text: str = safe.to_csv(index=False, lineterminator="\n")
    if "\r" in text:  # older Pythons leave it unquoted, where it would end the row
        text = safe.to_csv(index=False, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    return text


def write_table(frame: "pd.DataFrame", path: Path) -> None:
    with atomic_file(Path(path)) as scratch:
        scratch.write_bytes(table_text(frame).encode())


def check_replaceable_table(path: Path, *last_columns: Sequence[str]) -> None:
    """Refuse to overwrite a file whose header shows that fieldfit did not write it."""
    try:
        with Path(path).open(encoding="utf-8", newline="") as file:
            headers = next(csv.reader(file), [])
    except FileNotFoundError:
        return
    except (OSError, UnicodeError, csv.Error):
        headers = []
    if all(headers[-len(own) :] != [*map(guard, own)] for own in last_columns):
        raise InputError(
            f"{path} is not a table that this command wrote, so --overwrite leaves it alone. "
            "Choose another name, or delete it yourself."
        )


def _safe(cell: object) -> object:
    return guard(spelled_out(cell)) if isinstance(cell, str) else cell
