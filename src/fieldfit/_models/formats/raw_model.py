"""A network as its format describes it, before anything has been run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from torch import nn

from fieldfit._core.errors import InputError
from fieldfit._core.preprocessing import Preprocessing
from fieldfit._models.model import Origin
from fieldfit._models.weights.matching import first_convolution

CONFIG = "config.json"


@dataclass(frozen=True)
class RawModel:
    """`assumed` marks preprocessing that is a guess, and `settled` that which fieldfit saved.

    `problem_type` is transformers' word for what the model was trained on. `uncopied` says what it
    does to its images that fieldfit cannot do.
    """

    network: nn.Module
    origin: Origin
    preprocessing: Preprocessing
    classes: Sequence[str] | None = None
    assumed: bool = False
    settled: bool = False
    problem_type: str | None = None
    uncopied: str | None = None


def with_channels(preprocessing: Preprocessing, channels: int) -> Preprocessing:
    """A grey model takes the average of the colours' statistics."""
    if channels not in (1, 3):
        raise other_channels(channels, "The model")
    if channels == preprocessing.channels:
        return preprocessing
    mean, std = ((round(fmean(v), 6),) * channels for v in (preprocessing.mean, preprocessing.std))
    return replace(preprocessing, mean=mean, std=std)


def other_channels(channels: int, where: str) -> InputError:
    return InputError(
        f"{where} reads {channels} channels, and fieldfit serves grey and RGB models alone. Give "
        "a model of one channel or three."
    )


def channels_of(network: nn.Module) -> int:
    """Some stems fold pixels into channels first, so only a 1 is taken at its word."""
    first = first_convolution(network)
    return 1 if first is not None and first.in_channels == 1 else 3
