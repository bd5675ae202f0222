"""The papers' SGD, and an Adam whose rate is a share of each tensor's own size.

Pretrained weights differ tenfold in size with the way they were trained, and no fixed rate suits
them all. A relative one moves every checkpoint by the same proportion.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fieldfit._core.contracts import Recipe
from fieldfit._core.errors import InputError, listed
from fieldfit._models.splitting import Learner

_BACKBONE_SHARE = 0.1
_RATES_AN_OCTAVE = 4


def _size(parameter: Tensor) -> float:
    """Root mean square, with a floor for gains, biases and weights that start at zero."""
    floor = 0.1 if parameter.ndim < 2 else 0.01
    return max(float(parameter.detach().square().mean().sqrt()), floor)


def adam_groups(rates: Sequence[tuple[Tensor, float]], shared: bool) -> list[dict[str, Any]]:
    """A GPU updates a group in one kernel, so there rates within a tenth are `shared`."""
    groups: dict[float, dict[str, Any]] = {}
    for index, (parameter, rate) in enumerate(rates):
        if shared:
            rate = 2 ** (round(math.log2(rate) * _RATES_AN_OCTAVE) / _RATES_AN_OCTAVE)
        group = groups.setdefault(rate if shared else index, {"params": [], "full_rate": rate})
        group["params"].append(parameter)
    return list(groups.values())


class Optimisers:
    def __init__(self, learner: Learner, recipe: Recipe, total_steps: int) -> None:
        self._schedule, self._total_steps, self._steps = recipe.schedule, total_steps, 0
        by_sgd: dict[float, list[Tensor]] = defaultdict(list)  # a GPU updates a group at once
        by_adam = []
        for name, parameter in learner.trained.named_parameters():
            part = learner.part_of(name)
            parameter.requires_grad_(part in recipe.trains and parameter.is_floating_point())
            if not parameter.requires_grad:
                continue
            rate = self._schedule.rate * (_BACKBONE_SHARE if part == "backbone" else 1)
            kind = self._schedule.optimiser
            if kind == "adam" or (kind == "mixed" and part == "backbone"):
                by_adam.append((parameter, rate * _size(parameter)))
            else:
                by_sgd[rate].append(parameter)
        if self._schedule.epochs and not (by_sgd or by_adam):
            raise InputError(
                f"The method trains only {listed(recipe.trains)}, where this run has no weights. "
                "Name another part in its recipe's `trains`."
            )
        self._all: list[torch.optim.Optimizer] = []
        if by_sgd:
            groups = [{"params": group, "full_rate": rate} for rate, group in by_sgd.items()]
            self._all.append(
                torch.optim.SGD(groups, momentum=0.9, nesterov=True, weight_decay=1e-3)
            )
        if by_adam:
            device = next(learner.parameters()).device.type
            groups = adam_groups(by_adam, shared=device == "cuda")
            self._all.append(torch.optim.Adam(groups, fused=device in ("cpu", "cuda") or None))

    def step(self, loss: Any) -> None:
        loss.backward()
        decay = self._schedule.decay(self._steps / self._total_steps)
        self._steps += 1
        for optimiser in self._all:
            for group in optimiser.param_groups:
                group["lr"] = group["full_rate"] * decay
            optimiser.step()
            optimiser.zero_grad()

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self._steps, "optimisers": [each.state_dict() for each in self._all]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._steps = state["steps"]
        for optimiser, stored in zip(self._all, state["optimisers"], strict=True):
            optimiser.load_state_dict(stored)
