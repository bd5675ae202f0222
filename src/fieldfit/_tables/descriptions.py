"""The table of --describe: better words for some classes than their names."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fieldfit._core.errors import InputError, suggestion
from fieldfit._tables.class_names import match_class
from fieldfit._tables.reading import read_table


def read_descriptions(given: Any, classes: Sequence[str]) -> dict[str, str]:
    """From a file, or a dict from class to description. An empty description is passed over."""
    if isinstance(given, Mapping):
        source = "describe"
        rows = [(source, str(name), str(words or "").strip()) for name, words in given.items()]
    elif isinstance(given, str | os.PathLike):
        table = read_table(Path(given), columns=("class", "description"))
        source, places = table.source, map(table.where, range(len(table)))
        rows = list(zip(places, table.column("class"), table.column("description"), strict=True))
    else:
        raise InputError(f"describe is a {type(given).__name__}. Give a file or a dict.")
    found: dict[str, str] = {}
    for where, name, words in rows:
        if not words:
            continue
        if (index := match_class(name, classes)) is None:
            raise InputError(
                f"{where}: the model has no class '{name}'. {suggestion(name, classes)}"
            )
        if found.setdefault(classes[index], words) != words:
            raise InputError(f"{where} describes '{name}' a second time. Keep one description.")
    if not found:
        raise InputError(f"{source} describes no class. Fill in its column 'description'.")
    return found
