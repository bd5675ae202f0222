"""A network with its classes and preprocessing: images in, features and logits out."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from fieldfit._core.contracts import Outputs
from fieldfit._core.preprocessing import Preprocessing
from fieldfit._core.task import CLASSIFICATION
from fieldfit._core.validation import Divisor, Weight
from fieldfit._losses import calibrated_log_softmax
from fieldfit._models.heads import Ending, run_network

BUILT_IN = "fieldfit"
MODULE = "module"


@dataclass(frozen=True)
class Origin:
    """The library that a network belongs to, and what it takes to save it that way again.

    `files` holds the text of its own settings, and `described` the preprocessing that they give.
    """

    kind: str
    arch: str = ""
    files: Mapping[str, str] = field(default_factory=dict)
    described: Preprocessing | None = None
    blue_first: bool = False
    reduces_labels: bool = False  # its masks have 0 for unlabelled, and count classes from 1
    pickled: bool = False
    pooling: str | None = None  # timm's, where it is not the architecture's own
    renumbered: bool = False  # its outputs were cut or reordered since it learnt from masks
    assumes_standardising: bool = False


@dataclass(frozen=True)
class Readout:
    """From logits to the probabilities that a model reports. The top class never changes.

    With `energy`, the level of the logits tells whether an image has a class at all.
    """

    __pydantic_config__: ClassVar = {"extra": "forbid", "allow_inf_nan": False}

    temperature: Divisor = 1.0
    gamma: Weight = 0.0
    centred: bool = False
    calibrated: bool = False
    energy: bool = False

    def scaled(self, logits: Tensor) -> Tensor:
        """Classes lie on dimension 1."""
        if self.centred:
            logits = logits - logits.mean(1, keepdim=True)
        return logits / self.temperature

    def log_probabilities(self, logits: Tensor) -> Tensor:
        return calibrated_log_softmax(self.scaled(logits), self.gamma)


@dataclass(eq=False)
class Model:
    """`network` is the user's own kind of module. Names with an underscore are private."""

    network: nn.Module = field(repr=False)
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    task: str = CLASSIFICATION
    _heads: tuple[str, ...] = field(default=(), repr=False)
    _origin: Origin = field(default=Origin(MODULE), repr=False)
    _readout: Readout = field(default=Readout(), repr=False)
    _ending: Ending | None = field(default=None, repr=False)
    _folder: Path | None = field(default=None, repr=False)
    _history: Any = field(default=None, repr=False)

    def __call__(self, pixels: Tensor) -> Outputs:
        """Run on a batch of N × C × H × W pixels from 0 to 1, already resized."""
        return self._run(self._standardised(pixels))

    def _run(self, inputs: Tensor) -> Outputs:
        inputs = self._ordered(inputs)
        if self.task != CLASSIFICATION:
            return run_network(self.network, (), inputs, self._ending)
        logits, features = run_network(self.network, self._heads, inputs, self._ending)
        return Outputs(logits, logits if features is None else features)

    def _ordered(self, inputs: Tensor) -> Tensor:
        return inputs.flip(1) if self._origin.blue_first else inputs

    def _standardised(self, pixels: Tensor) -> Tensor:
        mean, std = (
            pixels.new_tensor(values).view(1, -1, 1, 1)
            for values in (self.preprocessing.mean, self.preprocessing.std)
        )
        return (pixels - mean) / std


# `Model` is public, so the rest of the package reads its private fields through these functions.


def readout_of(model: Model) -> Readout:
    return model._readout


def with_readout(model: Model, readout: Readout) -> Model:
    return replace(model, _readout=readout)


def folder_of(model: Model) -> Path | None:
    """The model folder that it was read from or saved to."""
    return model._folder


def with_folder(model: Model, folder: Path | None) -> Model:
    return replace(model, _folder=folder and folder.absolute())


def history_of(model: Model) -> Any:
    """What a run in this process taught it, whether or not that run was written."""
    return model._history


def with_history(model: Model, lessons: object) -> Model:
    return replace(model, _history=lessons)


def origin_of(model: Model) -> Origin:
    return model._origin


def ends_in_sigmoid(model: Model) -> bool:
    return model._ending is not None and model._ending.activation == "sigmoid"


def device_of(model: Model) -> torch.device:
    return next(model.network.parameters()).device


def move_to(model: Model, device: torch.device) -> None:
    model.network.to(device)
    if model._origin.kind != MODULE:  # a user's own forward may call `view`, which this breaks
        model.network.to(memory_format=fastest_layout(device))


def fastest_layout(device: torch.device) -> torch.memory_format:
    """On Apple's GPUs, channels-last is reported to give BatchNorm wrong gradients."""
    return torch.channels_last if device.type in ("cpu", "cuda") else torch.contiguous_format


def weights_digest(network: nn.Module, description: str) -> str:
    digest = hashlib.sha256(description.encode())
    for tensor in network.state_dict().values():
        digest.update(tensor.cpu().contiguous().flatten().view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()
