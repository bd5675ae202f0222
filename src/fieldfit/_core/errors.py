"""The two ways in which a command fails, and help for wording them."""

import difflib
import importlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType


class InputError(ValueError):
    """Bad input. The message names the file, the value and the way out. Exit status 2."""


class RunError(RuntimeError):
    """Work that began with good input and could not finish. Exit status 1."""


def listed(names: Iterable[object], most: int = 8) -> str:
    """Join names for a message, cut short where there are many."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists them."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    ending = [each for each in by_folded if each.endswith(f" {name.casefold()}")]
    nearest = ending or difflib.get_close_matches(name.casefold(), by_folded, n=1)
    if nearest:
        return f"Did you mean '{by_folded[nearest[0]]}'?"
    return f"Choose from: {listed(by_folded.values(), most=12)}."


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional library, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"{purpose} needs {module}, which is not installed. Install fieldfit with its "
            f"'{extra}' extra: in a checkout, pip install '.[{extra}]'."
        ) from error


def gist(error: BaseException) -> str:
    """One short line about an error that a library raised."""
    lines = str(error).strip().splitlines()
    return lines[0][:200].rstrip(".:") if lines else type(error).__name__


@contextmanager
def refusing(problem: str, way_out: str) -> Iterator[None]:
    """Turn whatever a library raises in the block into an `InputError`."""
    try:
        yield
    except (InputError, RunError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"{problem} ({gist(error)}). {way_out}") from error
