"""Filling a template with names and numbers as a reader should see them, and writing it."""

import re
from functools import cache
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from fieldfit._core.files import atomic_file
from fieldfit._web.marker import OPENING

# Lone surrogates stand for a file name's undecodable bytes. Controls would hide or reorder text.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")
_NO_VALUE = "–"


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("fieldfit._web"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters = abridged, counted, percent, pieces, points, shortened
    environment.filters.update({each.__name__: each for each in filters})
    return environment


def write_page(file: Path, template: str, **values: object) -> None:
    with atomic_file(file) as scratch:
        scratch.write_bytes((OPENING + rendered(template, **values)).encode())


def rendered(template: str, **values: object) -> str:
    return printable(_environment().get_template(template).render(values))


def pieces(name: str) -> list[str]:
    """Browsers do not take an underscore, a slash or a change of case for the end of a word."""
    return re.split(r"(?<=[_/])(?=[^_/])|(?<=[a-z]{2})(?=[A-Z][a-z])", name)


def points(change: float) -> str:
    """A second decimal where one would round a bound to zero, against the verdict."""
    return f"{100 * change:+.{2 if 0 < abs(change) < 0.001 else 1}f}"


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("\ufffd", text)


def shortened(value: object, most: int = 80) -> str:
    """Cut from the middle, since names tend to differ at their ends."""
    text, half = str(value), (most - 1) // 2
    return text if len(text) <= most else f"{text[:half]}…{text[-half:]}"


def percent(share: float | None, decimals: int = 1) -> str:
    """Rounding never turns some into none, or most into all."""
    if share is None:
        return _NO_VALUE
    step = 10.0**-decimals
    if 0 < 100 * share < step:
        return f"<{step:.{decimals}f}%"
    if 100 - step < 100 * share < 100:
        return f">{100 - step:.{decimals}f}%"
    return f"{share:.{decimals}%}"


def counted(count: int, one: str = "", many: str = "") -> str:
    noun = one if count == 1 or not one else many or f"{one}s"
    return f"{count:,} {noun}".rstrip()


def abridged(count: int) -> str:
    """Short enough for a cell of the confusion matrix, which may count pixels."""
    for size, suffix in ((10**9, "G"), (10**6, "M"), (10**3, "k")):
        if count >= max(0.9995 * size, 10_000):
            return f"{count / size:.3g}{suffix}"
    return str(count)
