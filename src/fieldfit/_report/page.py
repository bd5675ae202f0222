"""Filling a template, and writing the page."""

from functools import cache
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from fieldfit._core.files import atomic_file
from fieldfit._report.marker import OPENING
from fieldfit._report.text import abridged, counted, percent, printable, shortened


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("fieldfit._report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        abridged=abridged, counted=counted, percent=percent, shortened=shortened
    )
    return environment


def write_page(file: Path, template: str, **values: object) -> None:
    page = OPENING + printable(_environment().get_template(template).render(values))
    with atomic_file(file) as scratch:
        scratch.write_bytes(page.encode())
