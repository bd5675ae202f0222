"""Where a network is split into a frozen front and the rest, and that rest as a module."""

import math
from dataclasses import replace
from enum import Enum
from functools import partial

import torch
from torch import Tensor, nn

from fieldfit._core.contracts import Forward, Outputs, Part
from fieldfit._core.errors import InputError
from fieldfit._core.options import TrainingOptions
from fieldfit._models.heads import apply_heads, assign_linear_form, linear_form, two_sided
from fieldfit._models.model import BUILT_IN, Model, Readout, device_of, weights_digest
from fieldfit._models.networks.building import BottleneckClassifier, is_digit_network
from fieldfit._models.stages import LastStage

LABEL_SMOOTHING = 0.1


class Split(Enum):
    """The point from which a domain's stream starts. Stages have streams of their own."""

    INPUT = "input"
    FEATURES = "features"

    @classmethod
    def of(cls, options: TrainingOptions) -> "Split":
        return cls.FEATURES if options.freeze_backbone else cls.INPUT

    def rest(self, model: Model) -> Forward:
        """The forward pass from this point on."""
        return model if self is Split.INPUT else partial(_from_features, model)


def separate_backbone(model: Model) -> nn.Module | None:
    """Only a built-in classifier has one. Any other network is split just before its head."""
    if model._origin.kind == BUILT_IN and isinstance(model.network, BottleneckClassifier):
        return model.network.backbone
    return None


def backbone_features(model: Model, pixels: Tensor) -> Tensor:
    """The forward pass up to `Split.FEATURES`."""
    if model._ending is not None:
        raise InputError(
            "--freeze-backbone needs a model that ends in a linear layer, and this one does "
            "not. Leave the option out."
        )
    if (backbone := separate_backbone(model)) is not None:
        return backbone(model._ordered(model._standardised(pixels)))
    features = model(pixels).features
    assert features is not None
    return features


def backbone_digest(model: Model) -> str:
    """The same for models that give the same `backbone_features` of the same pixels."""
    backbone = separate_backbone(model) or model.network
    standardising = model.preprocessing.mean, model.preprocessing.std, model._origin.blue_first
    return weights_digest(backbone, repr((standardising, model._heads)))


def _from_features(model: Model, features: Tensor) -> Outputs:
    if separate_backbone(model) is not None:
        features = model.network.get_submodule("neck")(features)
    return Outputs(apply_heads(model.network, model._heads, features), features)


class Normaliser(nn.Module):
    """Gives any model's outputs the offset and scale that the published losses were made for.

    Logits are centred, and scaled until the surest tenth of the target has the margin that
    label smoothing trains towards. Features are centred and brought to unit size.
    """

    centre: Tensor

    def __init__(self, sample: Outputs) -> None:
        super().__init__()
        classes = sample.logits.shape[1]
        margin = math.log(1 + classes * (1 - LABEL_SMOOTHING) / LABEL_SMOOTHING)
        lead = sample.logits.amax(1) - sample.logits.mean(1)
        self.temperature = float(lead.quantile(0.9)) / (margin * (1 - 1 / classes)) or 1.0
        features = torch.zeros(1, 1) if sample.features is None else sample.features
        self.register_buffer("centre", features.mean(0))
        self.spread = float((features - self.centre).square().mean().sqrt()) or 1.0

    def forward(self, outputs: Outputs) -> Outputs:
        logits = (outputs.logits - outputs.logits.mean(1, keepdim=True)) / self.temperature
        if outputs.features is None:
            return Outputs(logits)
        return Outputs(logits, (outputs.features - self.centre) / self.spread)


class Learner(nn.Module):
    """The whole network, on pixels."""

    skips_layers = False

    def __init__(self, model: Model, normaliser: Normaliser | None = None) -> None:
        super().__init__()
        self.model = model
        self.normaliser = normaliser
        self.trained = self._trained_modules()

    def _trained_modules(self) -> nn.Module:
        return self.model.network

    def _run(self, inputs: Tensor) -> Outputs:
        return self.model(inputs)

    def forward(self, inputs: Tensor) -> Outputs:
        return self.normalised(self._run(inputs))

    def normalised(self, outputs: Outputs) -> Outputs:
        return outputs if self.normaliser is None else self.normaliser(outputs)

    def part_of(self, parameter_name: str) -> Part:
        """The part that a parameter of `trained` belongs to."""
        if parameter_name.startswith(tuple(f"{head}." for head in self.model._heads)):
            return "head"
        # A digit network has no pretrained layers, so all of it learns at the neck's rate.
        fresh = is_digit_network(self.model) or parameter_name.startswith("neck.")
        return "neck" if self.model._origin.kind == BUILT_IN and fresh else "backbone"

    def finished(self, gamma: float) -> Model:
        """The trained model, with the read-out that it was trained for."""
        self.model.network.eval().requires_grad_(True).zero_grad()
        if self.normaliser is None or gamma == 0:
            return replace(self.model, _readout=Readout(gamma=gamma))
        return replace(
            self.model, _readout=Readout(self.normaliser.temperature, gamma, centred=True)
        )


class StageLearner(Learner):
    """The last stage and all after it, on activations. No gradient reaches the front."""

    skips_layers = True

    def __init__(self, whole: Learner, stage: LastStage) -> None:
        super().__init__(whole.model, whole.normaliser)
        self._stage = stage

    def _run(self, inputs: Tensor) -> Outputs:
        return self._stage.rest(self.model, inputs)


class NeckLearner(Learner):
    """A built-in classifier's neck and head, on frozen features."""

    def _trained_modules(self) -> nn.Module:
        network = self.model.network
        return nn.ModuleDict({name: network.get_submodule(name) for name in ("neck", "head")})

    def _run(self, inputs: Tensor) -> Outputs:
        return Split.FEATURES.rest(self.model)(inputs)


class AdapterLearner(Learner):
    """A linear correction of frozen features, for models without a neck.

    It starts at zero, and is folded into the head at the end, so the architecture stays as it is.
    """

    normaliser: Normaliser

    def _trained_modules(self) -> nn.Module:
        weight, bias = linear_form(self.model.network, self.model._heads)
        width = weight.shape[1]
        correction = nn.Linear(width, width, bias=bias is not None, device=weight.device)
        for parameter in correction.parameters():
            nn.init.zeros_(parameter)
        return correction

    def _correction(self) -> tuple[Tensor, Tensor]:
        """The matrix and the shift of the correction. A head without a bias can hold no shift."""
        assert isinstance(self.trained, nn.Linear)
        matrix, bias = self.trained.weight, self.trained.bias
        if bias is None:
            return matrix, torch.zeros_like(self.normaliser.centre)
        return matrix, self.normaliser.spread * bias - matrix @ self.normaliser.centre

    def _run(self, inputs: Tensor) -> Outputs:
        features = inputs + nn.functional.linear(inputs, *self._correction())
        weight, bias = linear_form(self.model.network, self.model._heads)
        frozen = weight.detach(), None if bias is None else bias.detach()
        return Outputs(two_sided(nn.functional.linear(features, *frozen)), features)

    def part_of(self, parameter_name: str) -> Part:
        return "neck"

    @torch.no_grad()
    def finished(self, gamma: float) -> Model:
        matrix, shift = self._correction()
        network, heads = self.model.network, self.model._heads
        weight, bias = linear_form(network, heads)
        shifted = None if bias is None else bias + weight @ shift
        assign_linear_form(network, heads, weight + weight @ matrix, shifted)
        return super().finished(gamma)


def make_learner(model: Model, split: Split, sample: Outputs | None = None) -> Learner:
    """A user's model needs a `sample` of its own outputs on the target, to be normalised by."""
    whole = split is Split.INPUT
    if model._origin.kind == BUILT_IN:
        return Learner(model) if whole else NeckLearner(model)
    assert sample is not None
    return (Learner if whole else AdapterLearner)(model, Normaliser(sample)).to(device_of(model))
