"""Checking values against their type annotations, with pydantic."""

from typing import Annotated, TypeVar

from annotated_types import Interval
from pydantic import FiniteFloat, TypeAdapter, ValidationError

from fieldfit._core.errors import InputError

Value = TypeVar("Value")
Weight = Annotated[FiniteFloat, Interval(ge=0)]
Divisor = Annotated[float, Interval(ge=1e-12)]  # a smaller one could overflow 32 bits
Fraction = Annotated[float, Interval(ge=0, le=1)]
_PLAIN_RULES = {  # in place of those that speak of Python's types
    "tuple_type": "It must be a list, in square brackets",
    "dataclass_type": "It must be an object, in braces",
    "too_short": "It needs more entries",
    "unexpected_keyword_argument": "There is no such field",
}


def validated(kind: type[Value], value: object, name: str = "") -> Value:
    """`value` as a `kind`. An `InputError` names the first wrong field, which starts at `name`."""
    try:
        return TypeAdapter(kind).validate_python(value)
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, [name, *first["loc"]])).strip(".")
        rule = first["msg"].replace("Input should", "It must").removeprefix("Value error, ")
        rule = _PLAIN_RULES.get(first["type"], rule.partition(", unable")[0])
        found = "missing" if first["type"] == "missing" else f"{first['input']!r:.80}"
        raise InputError(f"{field} is {found}. {rule}." if field else f"{rule}.") from error
