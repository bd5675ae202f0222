"""Splitting any classifier before its last stage, without knowing its code.

The front ends at the input of one block, which a hook takes. To run the rest, the network is given
one dummy image, and the hook hands that block the whole batch's activations in its place.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from fieldfit._core.contracts import Outputs
from fieldfit._core.errors import InputError
from fieldfit._models.model import Model, device_of

# Of the network's arithmetic. A ResNet's last stage, or a quarter of a transformer's blocks.
_LEAST_SHARE, WANTED_SHARE, _MOST_SHARE = 0.15, 0.25, 0.35
_MOST_TRIES = 12


class _Reached(Exception):
    """It carries the block's input out of the forward pass."""


@dataclass(frozen=True)
class LastStage:
    """It starts at the module `start`, and does this `share` of the network's arithmetic."""

    start: str
    front: tuple[str, ...]
    share: float

    def activations(self, model: Model, pixels: Tensor) -> Tensor:
        def stop(_: nn.Module, inputs: tuple[Any, ...]) -> None:
            raise _Reached(inputs[0])

        with model.network.get_submodule(self.start).register_forward_pre_hook(stop):
            try:
                model(pixels)
            except _Reached as reached:
                return reached.args[0]
        raise RuntimeError(f"{self.start} was not run")

    def rest(self, model: Model, activations: Tensor) -> Outputs:
        for name in self.front:  # so that the dummy moves no running statistics
            model.network.get_submodule(name).training = False
        used, block = model.preprocessing, model.network.get_submodule(self.start)
        # A copy, since a block may work in place.
        with block.register_forward_pre_hook(lambda _, given: (activations.clone(), *given[1:])):
            return model(activations.new_zeros(1, used.channels, *used.size))


@torch.no_grad()
def last_stage(model: Model, name: str) -> LastStage:
    """The outermost block near the wanted share from which the outputs come out the same."""
    model.network.eval()
    used, random = model.preprocessing, torch.Generator().manual_seed(0)
    pixels = torch.rand(3, used.channels, *used.size, generator=random).to(device_of(model))
    with _candidates(model.network) as candidates:
        expected = model(pixels).logits

    def order(stage: LastStage) -> tuple[float, float]:
        near = _LEAST_SHARE <= stage.share <= _MOST_SHARE
        return stage.start.count(".") if near else torch.inf, abs(stage.share - WANTED_SHARE)

    for stage in sorted(candidates, key=order)[:_MOST_TRIES]:
        with suppress(Exception):  # whatever the user's own forward pass makes of it
            logits = stage.rest(model, stage.activations(model, pixels)).logits
            if logits.shape == expected.shape and logits.allclose(expected, 1e-3, 1e-4):
                return stage
    raise InputError(
        f"--train last cannot split {name}: none of its later blocks gets all that the rest of the "
        "network needs. Use --train all, or --train head."
    )


@torch.no_grad()
def multiplications(model: Model) -> int:
    """For one image, in the layers that have weights."""
    used, counts = model.preprocessing, list[int]()
    with ExitStack() as hooks:
        for module in model.network.eval().modules():
            hook = module.register_forward_hook(lambda m, _, y: counts.append(_work(m, y)))
            hooks.enter_context(hook)
        model(torch.zeros(2, used.channels, *used.size).to(device_of(model)))
    return sum(counts) // 2


def _work(module: nn.Module, output: Any) -> int:
    if isinstance(module, nn.Linear | nn.Conv2d):
        return output.numel() * module.weight[0].numel()
    return 0


@contextmanager
def _candidates(network: nn.Module) -> Iterator[list[LastStage]]:
    """After a forward pass, the list holds each module that ran once, behind a costly front."""
    found: list[LastStage] = []
    starts: list[tuple[str, int, int]] = []  # a name, the modules ended, and the work done
    ended: list[str] = []
    work, calls = 0, Counter[str]()

    def enter(name: str, inputs: tuple[Any, ...]) -> None:
        calls[name] += 1
        if inputs and isinstance(inputs[0], Tensor) and inputs[0].ndim > 2:
            starts.append((name, len(ended), work))

    def leave(name: str, module: nn.Module, output: Any) -> None:
        nonlocal work
        ended.append(name)
        work += _work(module, output)

    with ExitStack() as hooks:
        for name, module in network.named_modules():
            hooks.enter_context(module.register_forward_pre_hook(lambda _, x, n=name: enter(n, x)))
            hooks.enter_context(
                module.register_forward_hook(lambda m, _, y, n=name: leave(n, m, y))
            )
        yield found
    for name, count, done in starts:
        if calls[name] == 1 and 0 < done < work:
            found.append(LastStage(name, tuple(ended[:count]), 1 - done / work))
