"""Options from a TOML file, which has a table for each command."""

import tomllib
from collections.abc import Collection
from pathlib import Path

from cyclopts.config import Dict

from fieldfit._core.errors import InputError, suggestion
from fieldfit._core.progress import log
from fieldfit._tables.reading import read_text


def read_options(file: Path, commands: Collection[str], command: str) -> Dict:
    try:
        tables = tomllib.loads(read_text(file))
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{file} is no TOML file: {error}. Write lines such as train = 'last' under [adapt]."
        ) from error
    for name, table in tables.items():
        if not isinstance(table, dict):
            raise InputError(f"{file}: {name} belongs to no command. Put [{command}] above it.")
        if name not in commands:
            raise InputError(f"{file}: [{name}] is no command. {suggestion(name, commands)}")
    if command in commands and command not in tables:
        log.warning(f"{file} has no table [{command}], so it sets no option here.")
    return Dict(tables, source=str(file))
