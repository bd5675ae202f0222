"""From a method's name and settings to its recipe.

The settings are the function's keyword parameters. Values may come as text, from the command.
"""

import importlib
import inspect
import runpy
import sys
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import FiniteFloat

from fieldfit._core.contracts import Method, Recipe, Setup
from fieldfit._core.errors import InputError, suggestion
from fieldfit._core.validation import validated
from fieldfit._methods.self_training import ENERGY_WEIGHT, batch_norm, self_training, teacher
from fieldfit._methods.shot import e_transda, es, shot, transda, with_prior
from fieldfit._methods.student import auto

METHODS: dict[str, Method] = {
    "auto": auto,
    "es": with_prior(es, False, "eks"),
    "eks": with_prior(es, True, "es"),
    "shot": with_prior(shot, False, "kshot"),
    "kshot": with_prior(shot, True, "shot"),
    "transda": transda,
    "e-transda": e_transda,
    "teacher": teacher,
    "bn": batch_norm,
    "cbst": self_training,
    "crst": partial(self_training, regulariser="mrkld"),
    "cbst-ebm": partial(self_training, alpha=ENERGY_WEIGHT),
    "crst-ebm": partial(self_training, regulariser="mrkld", alpha=ENERGY_WEIGHT),
}


def make_recipe(
    method: str | Method, setup: Setup, settings: Mapping[str, Any]
) -> tuple[str, dict[str, Any], Recipe]:
    """The method's name, all of its settings, and its recipe."""
    name, function = find_method(method)
    try:
        resolved = resolve_settings(function, settings)
        recipe = function(setup, **resolved)
    except InputError as error:
        raise InputError(f"--method {name}: {error}") from error
    if not isinstance(recipe, Recipe):
        raise InputError(f"--method {name} returned {recipe!r}. Return a fieldfit.parts.Recipe.")
    return name, resolved, recipe


def find_method(method: str | Method) -> tuple[str, Method]:
    if callable(method):
        named = getattr(method, "func", method)
        return f"{named.__module__}:{getattr(named, '__name__', type(named).__name__)}", method
    if method.lower() in METHODS:
        return method.lower(), METHODS[method.lower()]
    module, colon, name = method.rpartition(":")
    if not colon:
        raise InputError(f"--method '{method}' is unknown. {suggestion(method, METHODS)}")
    function = _names_in(module).get(name)
    if not callable(function):
        raise InputError(f"--method {method}: {module} has no function '{name}'. Check its name.")
    return method, function


def _names_in(module: str) -> Mapping[str, Any]:
    if module.endswith(".py") and Path(module).is_file():
        return runpy.run_path(module)
    sys.path.append(str(Path.cwd()))  # an installed command does not look there by itself
    try:
        return vars(importlib.import_module(module))
    except (ImportError, ValueError, TypeError) as error:
        raise InputError(
            f"--method: '{module}' cannot be imported ({error}). Give module:function, with the "
            "module installed or in the current folder, or path/to/file.py:function."
        ) from error
    finally:
        sys.path.pop()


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
            raise InputError(f"it has no setting '{spelling}'. {hint}")
        resolved[parameter.name] = _converted(parameter, value)
    for name, value in resolved.items():
        if value is inspect.Parameter.empty:
            raise InputError(f"its setting '{name}' has no default. Add --set {name}=VALUE.")
    return resolved


def _converted(parameter: inspect.Parameter, value: Any) -> Any:
    """Numbers, truth values and choices are checked. Any other value is passed as it is."""
    kind = parameter.annotation
    if kind is parameter.empty:
        kind = type(parameter.default)
    if get_origin(kind) in (Union, UnionType):
        if value is None and NoneType in get_args(kind):
            return None
        kind = get_args(kind)[0]
    if get_origin(kind) is Literal:
        by_text = {str(choice).lower(): choice for choice in get_args(kind)}
        return validated(kind, by_text.get(str(value).lower(), value), parameter.name)
    if (get_args(kind)[0] if get_origin(kind) is Annotated else kind) in (bool, int, float):
        return validated(FiniteFloat if kind is float else kind, str(value), parameter.name)
    return value
