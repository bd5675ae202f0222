"""The amount that a classifier's head adds to all of its logits alike. No label depends on it."""

import torch
from torch import Tensor

from fieldfit._models.heads import assign_linear_form, linear_form
from fieldfit._models.model import Model


def offset_form(model: Model) -> bool | None:
    """Whether the offset has a bias. None where there is no linear head with several outputs."""
    if not model._heads or model._ending is not None:
        return None
    weight, bias = linear_form(model.network, model._heads)
    return None if len(weight) == 1 else bias is not None


@torch.no_grad()
def set_common_offset(model: Model, slope: Tensor, level: float) -> None:
    """The mean of the logits becomes `features @ slope + level`."""
    weight, bias = linear_form(model.network, model._heads)
    weight = weight - weight.mean(0) + slope.to(weight)
    bias = None if bias is None else bias - bias.mean() + level
    assign_linear_form(model.network, model._heads, weight, bias)
