"""From what the user calls a method to its function."""

import importlib
import runpy
import sys
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from fieldfit._core.errors import InputError, suggestion
from fieldfit._core.recipe import Method, Recipe, Setup
from fieldfit._methods.auto import auto
from fieldfit._methods.centroid import es, shot, with_prior
from fieldfit._methods.distillation import e_transda, transda
from fieldfit._methods.self_training import ENERGY_WEIGHT, self_training
from fieldfit._methods.settings import resolve_settings
from fieldfit._methods.source_free import batch_norm, teacher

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


def write_recipe(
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
