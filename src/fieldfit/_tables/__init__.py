"""Tables in and out: one reader for priors, scores and labels, and one writer for results."""

from fieldfit._tables.reading import Table, read_table, read_text
from fieldfit._tables.writing import check_replaceable_table, write_table

__all__ = ["Table", "check_replaceable_table", "read_table", "read_text", "write_table"]
