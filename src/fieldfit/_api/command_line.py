"""The command that repeats a call of a Python function."""

import inspect
import os
import shlex
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

_NOT_REPEATED = ("out", "resume", "overwrite")


def repeating_command(function: Callable[..., Any], arguments: Mapping[str, Any]) -> str:
    """What only Python can hold, such as a module or a dict, stands as its name in capitals."""
    words = ["fieldfit", function.__name__]
    for name, parameter in inspect.signature(function).parameters.items():
        value, flag = arguments[name], name.replace("_", "-")
        if parameter.default is parameter.empty:
            words.append(os.fspath(value) if isinstance(value, str | os.PathLike) else name.upper())
        elif name in _NOT_REPEATED or value is None or _same(value, parameter.default):
            continue
        elif isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        elif name == "settings":
            words += [word for key, each in value.items() for word in ("--set", f"{key}={each}")]
        else:
            words += [f"--{flag}", *_spelled(name, value)]
    return shlex.join([*words, "--out", "repeated-run"])


def _same(value: Any, default: Any) -> bool:
    return type(value) is type(default) and value == default


def _spelled(name: str, value: Any) -> list[str]:
    if isinstance(value, str | Real | os.PathLike):
        return [str(value)]
    if name == "test_scales":
        return [str(scale) for scale in value]
    if name in ("image_size", "mean", "std", "augment"):
        return [",".join(map(str, value)) or "none"]
    return [name.upper()]
