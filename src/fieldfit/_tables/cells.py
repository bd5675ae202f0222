"""Single cells: names and numbers as people type them, and text that a spreadsheet must not run."""

import re
import unicodedata

_NUMBER = re.compile(r"([+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][+-]?\d{1,3})?)\s*(%?)")
_TYPOGRAPHIC = str.maketrans("−．，％", "-.,%")
_THOUSANDS_MARKS = ",.'’ \u00a0\u202f"
# Apostrophes already in front get one more, so that `unguard` undoes `guard` for any text.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def fold(name: str) -> str:
    """Drop the differences that people do not mean: Unicode form, case, spaces, underscores."""
    return "".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def parse_number(text: str) -> float | None:
    """The value of `0.7`, `0,7` or `70 %`; None where the text is no number."""
    match = _NUMBER.fullmatch(text.translate(_TYPOGRAPHIC))
    if match is None:
        return None
    return float(match[1].replace(",", ".")) / (100 if match[2] else 1)


def parse_whole_numbers(texts: list[str]) -> list[int | None]:
    """A column of whole numbers. `1,200` is 1200 only where every cell is grouped that way."""
    for mark in _THOUSANDS_MARKS:
        grouped = re.compile(rf"(0|[1-9]\d{{0,2}}({re.escape(mark)}\d{{3}})*)?")
        if all(grouped.fullmatch(text) for text in texts):
            return [int(text.replace(mark, "")) if text else None for text in texts]
    return [_whole_number(text) for text in texts]


def _whole_number(text: str) -> int | None:
    value = parse_number(text)
    ambiguous = re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", text)
    if value is None or ambiguous or "%" in text or value < 0 or not value.is_integer():
        return None
    return int(value)


def guard(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text


def unguard(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def spelled_out(text: str) -> str:
    """A file name's undecodable bytes have no UTF-8 form, so they are written as escapes."""
    return text.encode(errors="backslashreplace").decode()


def as_read_back(path: str) -> str:
    """A path as it comes back from a table that it was written to."""
    return spelled_out(path).strip()
