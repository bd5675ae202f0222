"""Groups of flags that several commands share. Their names are those of the Python options."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Annotated, Any

from cyclopts import Parameter

from fieldfit._api.described import entries
from fieldfit._core.errors import InputError


@Parameter(name="*", group="Your own model")
@dataclass(kw_only=True)
class ModelFlags:
    arch: str | None = None
    classes: str | None = None
    head: str | None = None
    weights: str | None = None
    channel_order: str | None = None
    trust_pickle: bool = False


@Parameter(name="*", group="Preprocessing (default: the model's own)")
@dataclass(kw_only=True)
class ImageFlags:
    image_size: str | None = None
    resize: str | None = None
    mean: str | None = None
    std: str | None = None
    pixel_range: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None


@Parameter(name="*", group="Training")
@dataclass(kw_only=True)
class TrainingFlags:
    freeze_backbone: bool = False
    bfloat16: bool = False
    epochs: int | None = None
    rate: float | None = None
    optimiser: str | None = None
    augment: str | None = None
    seed: int = 0
    resume: bool = False


@Parameter(name="*", group="Running")
@dataclass(kw_only=True)
class DeviceFlags:
    device: str = "auto"
    batch_size: int | None = None


@Parameter(name="*", group="Segmentation")
@dataclass(kw_only=True)
class TestingFlags:
    test_scales: Annotated[tuple[float, ...], Parameter(consume_multiple=True)] = (1.0,)
    test_flip: bool = False


_GROUPS = (ModelFlags, ImageFlags, TrainingFlags, DeviceFlags, TestingFlags)
for _group in _GROUPS:
    _group.__doc__ = "Flags.\n\nArgs:" + entries(field.name for field in fields(_group))


def keywords(arguments: Mapping[str, Any], *own: str) -> dict[str, Any]:
    """A command's arguments for its Python function, without those that are the command's `own`."""
    flat: dict[str, Any] = {}
    for name, value in arguments.items():
        if name not in own and value is not None:
            flat |= asdict(value) if isinstance(value, _GROUPS) else {name: value}
    return flat


def model_words(model: str, images: str, *groups: ModelFlags | ImageFlags | None) -> list[str]:
    """The start of a further command that reads the same model in the same way."""
    given = {name: value for group in groups if group for name, value in asdict(group).items()}
    flags = {f"--{name.replace('_', '-')}": value for name, value in given.items() if value}
    return [
        model,
        images,
        *(flag if own is True else f"{flag}={own}" for flag, own in flags.items()),
    ]


def settings(pairs: list[str] | None) -> dict[str, str]:
    for pair in pairs or []:
        if "=" not in pair:
            raise InputError(f"--set '{pair}' has no value. Write it as --set gamma=0.2.")
    return {name.strip(): value for name, _, value in (pair.partition("=") for pair in pairs or [])}
