"""Moving a read-out's temperature into the head, so that any library serves it."""

import copy
from dataclasses import replace

import torch

from fieldfit._models.model import Model, device_of
from fieldfit._models.probing import noise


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
