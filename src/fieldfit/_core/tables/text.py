"""A user's file as bytes or as text."""

from pathlib import Path

import charset_normalizer

from fieldfit._core.errors import InputError

# What editors and Excel save. A free guess among all code pages garbles short files.
ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror}. Give the path of a readable file."
        ) from error


def read_text(path: Path) -> str:
    """The file's text, without a byte-order mark, and with its line ends as they are."""
    decoded = charset_normalizer.from_bytes(
        read_bytes(path), cp_isolation=ENCODINGS, preemptive_behaviour=False
    ).best()
    if decoded is None or "\0" in str(decoded):
        raise InputError(
            f"{path} is not text in a known encoding. Save it as UTF-8 (in Excel, 'CSV UTF-8')."
        )
    return str(decoded)
