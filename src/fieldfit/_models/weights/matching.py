"""Fitting weights to a network: every one of them, or a message that says what does not fit.

An architecture is first built with the changes that its weights show: classes, channels, head.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile
from typing import Any

from torch import Tensor, nn

from fieldfit._core.errors import InputError, listed
from fieldfit._core.progress import log
from fieldfit._models.weights.files import Weights

# What a training wrapper keeps beside the network. Anything else might be the real head.
_BYSTANDER = re.compile(
    r"(\w*(loss|criterion|metric)\w*|(\w+_)?ema(_\w+)?|class_weights?|mean|std|n_averaged)(\.|$)"
)
Builder = Callable[[int, int], nn.Module]  # from the numbers of outputs and of input channels


def shapes_of(network: nn.Module) -> dict[str, tuple[int, ...]]:
    state = network.state_dict()
    return {key: tuple(value.shape) for key, value in state.items() if isinstance(value, Tensor)}


def unwrapped(weights: Weights, network: nn.Module) -> tuple[Weights, list[str]]:
    """Drop the prefix that DataParallel, compile or Lightning added; also name what is left out."""
    wanted = set(shapes_of(network))
    if wanted == set(weights):
        return weights, []
    weights = {key.replace("_orig_mod.", ""): value for key, value in weights.items()}
    votes = Counter(
        key[:start]
        for key in weights
        for start in (0, *(dot.end() for dot in re.finditer(r"\.", key)))
        if key[start:] in wanted
    )
    prefix = max(votes, key=lambda p: (votes[p], not _BYSTANDER.match(p)), default="")
    inner = {key.removeprefix(prefix): v for key, v in weights.items() if key.startswith(prefix)}
    outer = [key for key in weights if not key.startswith(prefix)]
    bystanders = [key for key in outer if _BYSTANDER.match(key.removeprefix("module."))]
    # The mark keeps a stray key from passing for one of the network's own.
    strays = {f"{key} (outside {prefix})": weights[key] for key in outer if key not in bystanders}
    return inner | strays, bystanders


def misfits(network: nn.Module, weights: Weights) -> tuple[list[str], list[str], list[str]]:
    """The keys that are missing, unexpected, and of another shape."""
    wanted = shapes_of(network)
    return (
        [key for key in wanted if key not in weights and not key.endswith("num_batches_tracked")],
        [key for key in weights if key not in wanted],
        [
            f"{key} is {list(weights[key].shape)} for {list(shape)}"
            for key, shape in wanted.items()
            if key in weights and tuple(weights[key].shape) != shape
        ],
    )


def refuse_misfits(kinds: Sequence[Iterable[str]], problem: str, way_out: str) -> None:
    parts = [
        f"{label}: {listed(names, most=3)}"
        for label, keys in zip(("missing", "unexpected", "wrong shape"), kinds, strict=True)
        if (names := list(keys))
    ]
    if parts:
        raise InputError(f"{problem} ({'; '.join(parts)}). {way_out}")


def fill(network: nn.Module, weights: Weights, problem: str, way_out: str) -> nn.Module:
    """Half-precision weights take the network's own precision."""
    weights, bystanders = unwrapped(weights, network)
    refuse_misfits(misfits(network, weights), problem, way_out)
    if bystanders:
        log.warning(f"Left out, as no part of the network: {listed(bystanders, most=4)}.")
    state = network.state_dict()  # it carries the layers' versions, which some insist on
    state.update(weights)
    network.load_state_dict(state)
    return network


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
