"""A user's file as bytes or as text."""

from pathlib import Path

from bs4.dammit import UnicodeDammit

from fieldfit._core.errors import InputError
from fieldfit._core.progress import log


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror}. Give the path of a readable file."
        ) from error


def read_text(path: Path) -> str:
    """The file's text, without a byte-order mark, and with its line ends as they are."""
    if not (content := read_bytes(path)):
        return ""
    # A fixed order, since statistical detection garbles files as short as a prior.
    decoded = UnicodeDammit(content, user_encodings=["utf-8", "cp1252"])
    text = decoded.unicode_markup or ""
    way_out = "Save it as UTF-8 (in Excel, as 'CSV UTF-8')."
    if "\0" in text or decoded.contains_replacement_characters:
        raise InputError(f"{path} is not a text file. {way_out}")
    if not (decoded.original_encoding or "utf").startswith("utf"):
        log.warning(f"{path} is read as {decoded.original_encoding}. Are names garbled? {way_out}")
    return text
