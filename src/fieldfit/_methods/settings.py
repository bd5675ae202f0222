"""A method's settings are its keyword parameters. Values may come as text, from the command."""

import inspect
import math
from collections.abc import Mapping
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from fieldfit._core.errors import InputError, listed, suggestion
from fieldfit._core.recipe import Method

_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def resolve_settings(method: Method, given: Mapping[str, Any]) -> dict[str, Any]:
    """Every setting of the method: as given, or else its default."""
    _, *rest = inspect.signature(method, eval_str=True).parameters.values()
    parameters = {p.name: p for p in rest if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD)}
    resolved = {name: parameter.default for name, parameter in parameters.items()}
    for spelling, value in given.items():
        name = spelling.replace("-", "_").replace("lambda", "lam")
        parameter = parameters.get(spelling) or parameters.get(name)
        if parameter is None and name == "guide":
            raise InputError("this method takes no guide, and downloads none. Drop --guide.")
        if parameter is None:
            hint = suggestion(name, parameters) if parameters else "It has none."
            raise InputError(f"'{spelling}' is none of its settings. {hint}")
        resolved[parameter.name] = _converted(parameter, value)
    for name, value in resolved.items():
        if value is inspect.Parameter.empty:
            raise InputError(f"its setting '{name}' has no default. Add --set {name}=VALUE.")
    return resolved


def _converted(parameter: inspect.Parameter, value: Any) -> Any:
    kind = parameter.annotation
    if kind is parameter.empty:
        kind = type(parameter.default)
    if get_origin(kind) in (Union, UnionType):
        if value is None and NoneType in get_args(kind):
            return None
        kind = get_args(kind)[0]
    choices = _TRUTHS if kind is bool else {}
    if get_origin(kind) is Literal:
        choices = {str(choice).lower(): choice for choice in get_args(kind)}
    if choices:
        if str(value).lower() not in choices:
            raise InputError(f"{parameter.name} is '{value}'. Choose from: {listed(choices)}.")
        return choices[str(value).lower()]
    if kind not in (int, float):
        return value
    try:
        number = kind(str(value))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        wanted = "a whole number" if kind is int else "a number, such as 0.5"
        raise InputError(f"{parameter.name} is '{value}'. Give {wanted}.")
    return number


def require_between(low: float, high: float, **settings: float | None) -> None:
    for name, value in settings.items():
        if value is not None and not low <= value <= high:
            span = f"at least {low}" if high == math.inf else f"from {low} to {high}"
            raise InputError(f"{name} is {value}. It must be {span}.")
