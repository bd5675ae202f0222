"""An averaged teacher (Tarvainen and Valpola, 2017) in front of any labeller."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from fieldfit._core.contracts import Batch, Labeller, Outputs, Stream, Targets


class Teacher(Labeller):
    """`inner` watches a moving average of the weights, which is also what the run ends with."""

    def __init__(self, inner: Labeller, momentum: float) -> None:
        self._inner, self._momentum = inner, momentum

    def start(self, learner: nn.Module, source: Stream | None) -> None:
        self._average = copy.deepcopy(learner).requires_grad_(False)
        self._inner.start(learner, source)

    def judge(self, learner: nn.Module) -> nn.Module:
        return self._average

    @torch.no_grad()
    def after_step(self, learner: nn.Module) -> None:
        pairs = zip(self._average.state_dict().values(), learner.state_dict().values(), strict=True)
        for average, current in pairs:
            if average.is_floating_point():
                average.lerp_(current, 1 - self._momentum)
        self._inner.after_step(learner)

    def watch(self, batch: Batch, outputs: Outputs) -> None:
        self._inner.watch(batch, outputs)

    def settle(self, round_index: int) -> None:
        self._inner.settle(round_index)

    def targets(self, batch: Batch) -> Targets:
        return self._inner.targets(batch)

    def centres(self, indices: Tensor) -> Tensor | None:
        return self._inner.centres(indices)

    def choices(self) -> dict[str, Any]:
        return self._inner.choices()

    def state_dict(self) -> dict[str, Any]:
        return {"average": self._average.state_dict(), "inner": self._inner.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._average.load_state_dict(state["average"])
        self._inner.load_state_dict(state["inner"])
