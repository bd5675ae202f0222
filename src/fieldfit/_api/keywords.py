"""The keywords that several functions share, and the command line that repeats a call."""

import inspect
import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from numbers import Real
from typing import Any, ParamSpec, TypedDict, TypeVar

from fieldfit._api.described import describe_shared
from fieldfit._core import options
from fieldfit._core.errors import suggestion
from fieldfit._core.files import PathLike
from fieldfit._core.options import ModelRequest
from fieldfit._core.sharing import shareable

_NOT_REPEATED = ("out", "resume", "overwrite", "ask")
_PATHS = ("prior", "source", "classes", "guide", "describe", "student")
_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


class PreprocessingKeywords(TypedDict, total=False):
    image_size: int | str | Sequence[int] | None
    resize: str | None
    mean: float | str | Sequence[float] | None
    std: float | str | Sequence[float] | None
    pixel_range: float | str | Sequence[float] | None


class ModelKeywords(PreprocessingKeywords, total=False):
    arch: str | None
    classes: PathLike | Sequence[str] | None
    head: str | None
    weights: str | None
    channel_order: str | None
    trust_pickle: bool


def with_keywords(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """List the keywords of `**keywords: Unpack[...]` in the signature, and accept no others."""
    signature = inspect.signature(function)
    *own, shared = signature.parameters.values()
    for name, kind in shared.annotation.__args__[0].__annotations__.items():
        default = getattr(ModelRequest, name, None)
        own.append(inspect.Parameter(name, shared.KEYWORD_ONLY, default=default, annotation=kind))
    signature = signature.replace(parameters=own)

    @wraps(function)
    def checked(*arguments: _Parameters.args, **keywords: _Parameters.kwargs) -> _Result:
        for name in keywords.keys() - signature.parameters.keys():
            hint = suggestion(name, signature.parameters)
            raise TypeError(f"{function.__name__}() got an unexpected keyword '{name}'. {hint}")
        return function(*arguments, **keywords)

    checked.__signature__ = signature  # type: ignore[attr-defined]
    describe_shared(checked)
    return checked


def model_request(model: Any, keywords: Mapping[str, Any], **others: Any) -> ModelRequest:
    return options.model_request(model.model if _is_run(model) else model, {**keywords, **others})


def _is_run(model: Any) -> bool:
    if isinstance(model, str | os.PathLike):  # which must not wait for torch
        return False
    from fieldfit._runs.run import Run

    return isinstance(model, Run)


def stored_at(model: Any) -> Any:
    """A run's folder, which no output may replace. Any other model stands for itself."""
    return (model.path or model) if _is_run(model) else model


def repeating_command(function: Callable[..., Any], arguments: Mapping[str, Any]) -> str:
    """As a run records it."""
    return shlex.join(
        [*map(shareable, command_words(function, arguments)), "--out", "repeated-run"]
    )


def command_words(function: Callable[..., Any], arguments: Mapping[str, Any]) -> list[str]:
    """What only Python can hold, such as a module or a dict, stands as its name in capitals."""

    def path(name: str, value: Any) -> str:
        return str(value) if isinstance(value, str | os.PathLike) else name.upper()

    words = ["fieldfit", function.__name__]
    for name, parameter in inspect.signature(function).parameters.items():
        value, flag = arguments.get(name), name.replace("_", "-")
        usual = type(value) is type(parameter.default) and value == parameter.default
        if parameter.default is parameter.empty:
            words.append(path(name, value))
        elif name in _NOT_REPEATED or value is None or usual:
            continue
        elif isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        elif name == "settings":
            words += [word for key, each in value.items() for word in ("--set", f"{key}={each}")]
        elif name in ("only_classes", "add_classes"):
            named = isinstance(value, str | os.PathLike)
            words += [f"--{flag}", path(name, value) if named else ",".join(map(str, value))]
        elif name == "labels":
            words += [word for each in several(value) for word in ("--labels", path(name, each))]
        else:
            words += [
                f"--{flag}",
                *([path(name, value)] if name in _PATHS else _spelled(name, value)),
            ]
    return words


def several(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _spelled(name: str, value: Any) -> list[str]:
    if isinstance(value, str | Real | os.PathLike):
        return [str(value)]
    if name == "test_scales":
        return [str(scale) for scale in value]
    if name in ("image_size", "mean", "std", "augment", "pixel_range"):
        return [",".join(map(str, value)) or "none"]
    return [name.upper()]
