"""Tables in and out: one reader for priors, scores and labels, and one writer for results."""

from fieldfit._core.tables.reading import read_table
from fieldfit._core.tables.table import Table
from fieldfit._core.tables.text import read_text
from fieldfit._core.tables.writing import check_replaceable_table, table_text, write_table

__all__ = [
    "Table",
    "check_replaceable_table",
    "read_table",
    "read_text",
    "table_text",
    "write_table",
]
