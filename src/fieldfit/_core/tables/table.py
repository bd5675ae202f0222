"""A table of text whose rows remember where they came from."""

from dataclasses import dataclass

from fieldfit._core.errors import InputError
from fieldfit._core.names import fold
from fieldfit._core.tables.formulas import unguard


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
