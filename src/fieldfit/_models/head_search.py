"""Finding a classifier's head: the linear layers whose outputs reproduce the network's own."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

import torch
from torch import Tensor, nn

from fieldfit._core.errors import InputError, listed
from fieldfit._models.heads import joined_features, linear_form

Heads = tuple[str, ...]

# Averaged heads come at the very end, and trying every pair of a deep network would be slow.
_PAIRED_AMONG = 4
_ACTIVATIONS = (
    lambda logits: logits,
    lambda logits: logits.softmax(1),
    lambda logits: logits.log_softmax(1),
    torch.sigmoid,
)


def weighted_layers(network: nn.Module) -> list[str]:
    """The layers that could end a classifier: those with a matrix of their own."""
    return [
        name
        for name, layer in network.named_modules()
        if name
        and (
            isinstance(layer, nn.Linear | nn.Conv2d)
            or any(weight.ndim == 2 for weight in layer.parameters(recurse=False))
        )
    ]


@torch.no_grad()
def linear_heads(network: nn.Module, seen: Mapping[str, Tensor], output: Tensor) -> Heads | None:
    """One layer, or two averaged, that give `output` from the inputs in `seen`."""
    output = output.reshape(len(output), -1)
    for heads in _candidates(network, seen, output):
        features = joined_features(network, heads, seen)
        weight, bias = linear_form(network, heads)
        if features.shape != (len(output), weight.shape[1]):
            continue
        logits = nn.functional.linear(features, weight, bias)
        tolerance = 1e-4 * float(output.abs().max())
        if any((ending(logits) - output).abs().max() <= tolerance for ending in _ACTIVATIONS):
            return heads
    return None


def _candidates(network: nn.Module, seen: Mapping[str, Tensor], output: Tensor) -> Iterator[Heads]:
    fitting = [
        name
        for name in seen
        if isinstance(layer := network.get_submodule(name), nn.Linear | nn.Conv2d)
        and len(layer.weight) == output.shape[1]
        and len(seen[name]) == len(output)
    ]
    yield from ((name,) for name in reversed(fitting))
    yield from combinations(fitting[-_PAIRED_AMONG:], 2)


def last_layer(network: nn.Module, seen: Mapping[str, Tensor], output: Tensor) -> Heads:
    """For a head that is not linear, such as a cosine: the last layer with a row for each class."""
    for name, inputs in reversed(list(seen.items())):
        weights = network.get_submodule(name).parameters()
        by_class = any(output[0].numel() in weight.shape[:2] for weight in weights)
        if by_class and isinstance(inputs, Tensor) and len(inputs) == len(output):
            return (name,)
    return ()


def choose(candidates: Sequence[Heads], wanted: str | None, where: str) -> Heads:
    """The only candidate, or the one that the user named, itself or by the block that holds it."""
    spelt = [",".join(heads) for heads in candidates]
    if wanted is None:
        if len(candidates) == 1:
            return candidates[0]
        raise InputError(
            f"{where} has several heads: {listed(spelt)}. Choose one with --head, or in Python "
            f"head='{spelt[0]}'."
        )
    if wanted in spelt:
        return candidates[spelt.index(wanted)]
    inside = [
        heads for heads in candidates if any(f"{name}.".startswith(f"{wanted}.") for name in heads)
    ]
    if len(inside) == 1:
        return inside[0]
    way_out = f"Choose from: {listed(spelt)}." if any(spelt) else "Leave it out."
    raise InputError(f"--head '{wanted}' is not a head of {where}. {way_out}")
