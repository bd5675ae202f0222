"""The part of a model that the loop trains, as one module from inputs to `Outputs`."""

import math
from dataclasses import replace

import torch
from torch import Tensor, nn

from fieldfit._core.recipe import Part
from fieldfit._core.samples import Outputs
from fieldfit._models.building import DIGIT_NETWORKS
from fieldfit._models.heads import assign_linear_form, linear_form, two_sided
from fieldfit._models.model import BUILT_IN, Model, Readout

LABEL_SMOOTHING = 0.1


class Gauge(nn.Module):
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

    def __init__(self, model: Model, gauge: Gauge | None = None) -> None:
        super().__init__()
        self.model = model
        self.gauge = gauge
        self.trained = self._trained_modules()

    def _trained_modules(self) -> nn.Module:
        return self.model.network

    def _run(self, inputs: Tensor) -> Outputs:
        return self.model(inputs)

    def forward(self, inputs: Tensor) -> Outputs:
        outputs = self._run(inputs)
        return outputs if self.gauge is None else self.gauge(outputs)

    def part_of(self, parameter_name: str) -> Part:
        """The part that a parameter of `trained` belongs to."""
        origin = self.model._origin
        if parameter_name.startswith(tuple(f"{head}." for head in self.model._heads)):
            return "head"
        # A digit network has no pretrained layers, so all of it learns at the neck's rate.
        fresh = origin.arch in DIGIT_NETWORKS or parameter_name.startswith("neck.")
        return "neck" if origin.kind == BUILT_IN and fresh else "backbone"

    def finished(self, gamma: float) -> Model:
        """The trained model, with the read-out that it was trained for."""
        self.model.network.eval().requires_grad_(True).zero_grad()
        if self.gauge is None or gamma == 0:
            return replace(self.model, _readout=Readout(gamma=gamma))
        return replace(self.model, _readout=Readout(self.gauge.temperature, gamma, centred=True))


class NeckLearner(Learner):
    """A built-in classifier's neck and head, on frozen features."""

    def _trained_modules(self) -> nn.Module:
        network = self.model.network
        return nn.ModuleDict({name: network.get_submodule(name) for name in ("neck", "head")})

    def _run(self, inputs: Tensor) -> Outputs:
        return self.model._finish(inputs)


class AdapterLearner(Learner):
    """A linear correction of frozen features, for models without a neck.

    It starts at zero, and is folded into the head at the end, so the architecture stays as it is.
    """

    gauge: Gauge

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
            return matrix, torch.zeros_like(self.gauge.centre)
        return matrix, self.gauge.spread * bias - matrix @ self.gauge.centre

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


def make_learner(model: Model, frozen: bool, sample: Outputs) -> Learner:
    """`sample` holds the model's own rows on the target, which a user's model is gauged by."""
    if model._origin.kind == BUILT_IN:
        return NeckLearner(model) if frozen else Learner(model)
    return (AdapterLearner if frozen else Learner)(model, Gauge(sample)).to(model._device)
