"""Other people's files and networks fail in every way. The user gets one line about it."""

from collections.abc import Iterator
from contextlib import contextmanager

from fieldfit._core.errors import InputError, RunError


def gist(error: BaseException) -> str:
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
