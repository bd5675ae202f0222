"""Telling fieldfit's own pages from a user's files. Light to import, for checks before work."""

from pathlib import Path

from fieldfit._core.errors import InputError

OPENING = "<!doctype html>\n<!-- A report written by fieldfit. -->\n"


def check_replaceable_report(file: Path) -> None:
    """Raise InputError if `file` exists and is not a page that fieldfit wrote."""
    try:
        with file.open(encoding="utf-8", errors="replace") as page:
            opening = page.read(len(OPENING))
    except FileNotFoundError:
        return
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}. Choose another name.") from error
    if opening != OPENING:
        raise InputError(
            f"{file} is not a report that fieldfit wrote, so --overwrite leaves it alone. "
            "Choose another name."
        )
