"""Building an architecture with the changes that its weights show: classes, channels, head."""

from collections.abc import Callable
from itertools import takewhile
from typing import Any

from torch import nn

from fieldfit._core.errors import listed
from fieldfit._core.progress import log
from fieldfit._models.weights.files import Weights
from fieldfit._models.weights.matching import misfits, unwrapped

Builder = Callable[[int, int], nn.Module]  # from the numbers of outputs and of input channels


class _Unrecorded(nn.Identity):
    """Holds the place of a layer without weights, of which a state dict says nothing."""


def tailored(build: Builder, weights: Weights, outputs: int, channels: int = 3) -> nn.Module:
    """`outputs` and `channels` are a first guess, which the weights correct."""
    network = build(outputs, channels)
    weights, _ = unwrapped(weights, network)
    _copy_head_layout(network, weights)
    layers = [(name, layer) for name, layer in _layers(network) if f"{name}.weight" in weights]
    shapes = [(name, layer.weight.shape, weights[f"{name}.weight"].shape) for name, layer in layers]
    widths = [
        saved[0]
        for name, own, saved in shapes
        if own[0] == outputs != saved[0] and own[1:] == saved[1:] and not _auxiliary(name)
    ]
    depths = [
        saved[1]
        for _, own, saved in shapes[:1]
        if len(own) == len(saved) == 4 and own[1] == channels != saved[1]
    ]
    if widths or depths:
        network = build(widths[-1] if widths else outputs, depths[0] if depths else channels)
        _copy_head_layout(network, weights)
    # People replace the main head, and leave the auxiliary one as it came.
    for name, layer in _layers(network):
        saved = weights.get(f"{name}.weight")
        if _auxiliary(name) and saved is not None and saved.shape[1:] == layer.weight.shape[1:]:
            reshape_layer(layer, len(saved), saved.shape[1])
    return network


def first_convolution(network: nn.Module) -> nn.Conv2d | None:
    return next((layer for layer in network.modules() if isinstance(layer, nn.Conv2d)), None)


def reshape_layer(layer: Any, outputs: int, inputs: int) -> None:
    """Give a layer room for other weights."""
    layer.weight = nn.Parameter(layer.weight.new_zeros(outputs, inputs, *layer.weight.shape[2:]))
    if layer.bias is not None:
        layer.bias = nn.Parameter(layer.bias.new_zeros(outputs))
    if isinstance(layer, nn.Linear):
        layer.out_features, layer.in_features = outputs, inputs
    else:
        layer.out_channels, layer.in_channels = outputs, inputs * layer.groups


def _layers(network: nn.Module) -> list[tuple[str, Any]]:
    return [(n, m) for n, m in network.named_modules() if isinstance(m, nn.Linear | nn.Conv2d)]


def _auxiliary(name: str) -> bool:
    return name.lower().startswith("aux")


def _copy_head_layout(network: nn.Module, weights: Weights) -> None:
    """Follow a head that moved into or out of a Sequential, as `fc` to `fc.1` behind a Dropout."""
    missing, unexpected, _ = misfits(network, weights)
    old, new = ({key.rpartition(".")[0] for key in keys} for keys in (missing, unexpected))
    if len(old) != 1 or len(new) != 1:
        return
    (before,), (after,) = old, new
    steps = zip(before.split("."), after.split("."), strict=False)
    block = ".".join(step for step, _ in takewhile(lambda pair: pair[0] == pair[1], steps))
    position = after.removeprefix(block).lstrip(".")
    head = network.get_submodule(before)
    if not block or not isinstance(head, nn.Linear) or not (position or "0").isdecimal():
        return
    passive = nn.Sequential | nn.Dropout | nn.Identity
    if not all(m is head or isinstance(m, passive) for m in network.get_submodule(block).modules()):
        return
    gaps = [_Unrecorded() for _ in range(int(position or 0))]
    network.set_submodule(block, nn.Sequential(*gaps, head) if position else head)


def say_if_head_was_replaced(network: nn.Module, where: object) -> None:
    guessed = [name for name, layer in network.named_modules() if isinstance(layer, _Unrecorded)]
    if guessed:
        log.warning(
            f"{where} has no weights for {listed(guessed)}, so dropout is assumed there. If it is "
            "something else, pass the module itself in Python."
        )
