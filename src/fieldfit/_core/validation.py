"""Checking values against their type annotations, with pydantic."""

import math
from typing import Annotated, Any, TypeVar

from annotated_types import Interval
from pydantic import TypeAdapter, ValidationError

from fieldfit._core.errors import InputError

Value = TypeVar("Value")
Weight = Annotated[float, Interval(ge=0, lt=math.inf)]
Fraction = Annotated[float, Interval(ge=0, le=1)]


def validated(kind: type[Value], value: object, name: str = "") -> Value:
    """`value` as a `kind`. An `InputError` names the first wrong field, which starts at `name`."""
    try:
        return TypeAdapter(kind).validate_python(value)
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, [name, *first["loc"]])).strip(".")
        rule = first["msg"].replace("Input should", "It must").removeprefix("Value error, ")
        found = "missing" if first["type"] == "missing" else f"{first['input']!r:.80}"
        raise InputError(f"{field} is {found}. {rule}." if field else f"{rule}.") from error


def dumped(record: object) -> dict[str, Any]:
    """A dataclass as a dict with its stored names, and without the fields that are None."""
    return TypeAdapter(type(record)).dump_python(record, by_alias=True, exclude_none=True)
