"""A network with its classes and preprocessing: images in, features and logits out."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from fieldfit._core.errors import InputError
from fieldfit._core.preprocessing import Preprocessing
from fieldfit._core.samples import Outputs
from fieldfit._core.task import CLASSIFICATION
from fieldfit._models.heads import Ending, apply_heads, run_network
from fieldfit._models.networks import BottleneckClassifier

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


@dataclass(frozen=True)
class Readout:
    """From logits to probabilities: (centre,) divide by `temperature`, calibrated softmax."""

    temperature: float = 1.0
    gamma: float = 0.0
    centred: bool = False
    calibrated: bool = False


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

    def __call__(self, pixels: Tensor) -> Outputs:
        """Run on a batch of N × C × H × W pixels from 0 to 1, already resized."""
        return self._run(self._standardised(pixels))

    def _run(self, inputs: Tensor) -> Outputs:
        if self._origin.blue_first:
            inputs = inputs.flip(1)
        if self.task != CLASSIFICATION:
            return run_network(self.network, (), inputs, self._ending)
        logits, features = run_network(self.network, self._heads, inputs, self._ending)
        return Outputs(logits, logits if features is None else features)

    def _standardised(self, pixels: Tensor) -> Tensor:
        mean, std = (
            pixels.new_tensor(values).view(1, -1, 1, 1)
            for values in (self.preprocessing.mean, self.preprocessing.std)
        )
        return (pixels - mean) / std

    def _embed(self, pixels: Tensor) -> Tensor:
        """The features that a frozen backbone hands on."""
        if self._ending is not None:
            raise InputError(
                "--freeze-backbone needs a model that ends in a linear layer, and this one does "
                "not. Leave the option out."
            )
        if self._backbone is not self.network:
            return self._backbone(self._standardised(pixels))
        features = self(pixels).features
        assert features is not None
        return features

    def _finish(self, embedding: Tensor) -> Outputs:
        """The rest of the forward pass, after `_embed`."""
        if self._backbone is not self.network:
            embedding = self.network.get_submodule("neck")(embedding)
        return Outputs(apply_heads(self.network, self._heads, embedding), embedding)

    @property
    def _backbone(self) -> nn.Module:
        """What `_embed` runs. Only a built-in classifier has a part for it."""
        if self._origin.kind == BUILT_IN and isinstance(self.network, BottleneckClassifier):
            return self.network.backbone
        return self.network

    @property
    def _device(self) -> torch.device:
        return next(self.network.parameters()).device
