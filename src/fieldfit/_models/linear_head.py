"""Reading and changing the head of a classifier whose logits are linear in its features."""

import copy
from dataclasses import replace

import torch
from torch import Tensor

from fieldfit._models.heads import assign_linear_form, linear_form, two_sided
from fieldfit._models.model import Model, device_of
from fieldfit._models.probing import noise


def has_linear_head(model: Model) -> bool:
    return bool(model._heads) and model._ending is None


def has_bias(model: Model) -> bool:
    return linear_form(model.network, model._heads)[1] is not None


def has_single_logit(model: Model) -> bool:
    return len(linear_form(model.network, model._heads)[0]) == 1


@torch.no_grad()
def head_rows(model: Model) -> Tensor:
    """The weights of each output, and then any bias, on the CPU."""
    parts = linear_form(model.network, model._heads)
    return torch.column_stack([part.cpu() for part in parts if part is not None])


@torch.no_grad()
def head_logits(model: Model, features: Tensor) -> Tensor:
    """On the CPU."""
    weight, bias = linear_form(model.network, model._heads)
    return two_sided(features @ weight.cpu().T + (0 if bias is None else bias.cpu()))


@torch.no_grad()
def with_head_moved(model: Model, slopes: Tensor, levels: Tensor, kept: float = 1.0) -> Model:
    """A copy, whose logits are `kept` times the old ones, plus `features @ slopes + levels`."""
    model = copy.deepcopy(model)
    weight, bias = linear_form(model.network, model._heads)
    slopes, levels = slopes.T.to(weight), levels.to(weight)
    if len(weight) == 1:
        slopes, levels = slopes.diff(dim=0), levels.diff()
    bias = None if bias is None else kept * bias + levels
    assign_linear_form(model.network, model._heads, kept * weight + slopes, bias)
    return model


@torch.no_grad()
def set_common_offset(model: Model, slope: Tensor, level: float) -> None:
    """The mean of the logits becomes `features @ slope + level`. No label depends on it."""
    weight, bias = linear_form(model.network, model._heads)
    weight = weight - weight.mean(0) + slope.to(weight)
    bias = None if bias is None else bias - bias.mean() + level
    assign_linear_form(model.network, model._heads, weight, bias)


@torch.no_grad()
def with_folded_temperature(model: Model) -> Model | None:
    """A copy with the same probabilities. None where the head alone does not scale the logits."""
    readout = model._readout
    if readout.temperature == 1 or not model._heads:
        return None
    folded = replace(copy.deepcopy(model), _readout=replace(readout, temperature=1.0))
    for name in model._heads:
        for parameter in folded.network.get_submodule(name).parameters():
            parameter.div_(readout.temperature)
    inputs = noise(model.preprocessing).to(device_of(model))
    was, now = (
        each._readout.log_probabilities(each._run(inputs).logits) for each in (model, folded)
    )
    return folded if (was - now).norm() <= 1e-3 * was.norm() else None
