"""What one hooked forward pass tells of a network: its task, its head and its width.

A classifier's head is the linear layer, or pair of them, whose outputs reproduce the network's.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import combinations
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fieldfit._core.errors import InputError, listed, refusing
from fieldfit._core.preprocessing import Preprocessing
from fieldfit._core.task import CLASSIFICATION, SEGMENTATION
from fieldfit._models.heads import (
    MAIN_OUTPUTS,
    Ending,
    ending_of,
    joined_features,
    linear_form,
    tensors_of,
    watching,
)

_MULTIPLES = (1, 2, 4, 8, 14, 16, 32, 64)
_SMALLEST_FRAME = 128
_RESHAPES = ("Upsample", "View", "Squeeze", "Unsqueeze", "Clone", "Alias", "Permute")
_POOLS_AND_READOUTS = ("Mean", "AdaptiveAvgPool", "AvgPool", "Softmax", "LogSoftmax", "Sigmoid")
Heads = tuple[str, ...]

# Averaged heads come at the very end, and trying every pair of a deep network would be slow.
_PAIRED_AMONG = 4
_ACTIVATIONS = (
    lambda logits: logits,
    lambda logits: logits.softmax(1),
    lambda logits: logits.log_softmax(1),
    torch.sigmoid,
)


class Structure(NamedTuple):
    task: str
    width: int
    heads: tuple[str, ...]
    ending: Ending | None
    has_sigmoid: bool


def noise(preprocessing: Preprocessing, images: int = 2) -> Tensor:
    """Inputs of a size that the model should take. They leave the global generator alone."""
    step = preprocessing.side_multiple if preprocessing.resize == "none" else 1
    sides = [-(-side // step) * step for side in preprocessing.size]
    generator = torch.Generator().manual_seed(0)
    return torch.randn(images, preprocessing.channels, *sides, generator=generator)


def does_not_run(where: str, inputs: Tensor) -> tuple[str, str]:
    channels, height, width = inputs.shape[1:]
    return (
        f"{where} does not run on {height}x{width} images of {channels} channel(s)",
        "Give the size that it was trained at with --image-size.",
    )


def output_name(position: int) -> str:
    """What `--head` calls one of the tensors that a network returns."""
    return f"output{position}"


def probe(
    network: nn.Module,
    inputs: Tensor,
    classes: int | None,
    head: str | None,
    where: str,
    settled: bool = False,
) -> Structure:
    """`classes`, if known, tells the logits from a network's other outputs.

    Of several outputs that could be them, a `settled` model has always used the first.
    """
    layers = weighted_layers(network)
    # With gradients, each output remembers the operation that made it.
    with (
        refusing(*does_not_run(where, inputs)),
        watching(network, layers) as seen,
        torch.enable_grad(),
    ):
        returned = network(inputs)
    outputs = tensors_of(returned)
    widths = {p: width for p, output in enumerate(outputs) if (width := _width(output, inputs))}
    if not widths:
        raise InputError(
            f"{where} returns no scores for classes. It must take N × C × H × W images and "
            "return N × classes, or N × classes × height × width."
        )
    positions = [p for p, width in widths.items() if max(width, 2) == classes] or list(widths)
    if named := [position for position in widths if head == output_name(position)]:
        positions, head = named, None
    elif head is None and isinstance(returned, Mapping) and set(MAIN_OUTPUTS) & set(returned):
        positions = positions[:1]
    if not outputs[positions[0]].isfinite().all():
        raise InputError(f"{where} returns NaN or infinity. Take an earlier checkpoint.")
    if not _spatial(outputs[positions[0]]) or head is not None:
        found = {
            linear[0]: (position, linear[1])
            for position in (positions if head is None else widths)
            if not _spatial(outputs[position])
            and not _rectified(outputs[position])
            and (linear := _linear_heads(network, seen, outputs[position]))
        }
        if found:
            position, sigmoid = found[heads := choose_head(list(found), head, where)]
            return Structure(CLASSIFICATION, widths[position], heads, None, sigmoid)
    endings = [ending_of(network, inputs, outputs[p], p, widths[p]) for p in positions]
    ending = endings[0] if settled else _only_ending(endings, returned, where)
    output, sigmoid = outputs[ending.position], ending.activation == "sigmoid"
    if _spatial(output):
        if head is not None:
            names = listed(map(output_name, widths))
            raise InputError(f"{where} segments, so --head must name one of its outputs: {names}.")
        return Structure(SEGMENTATION, widths[ending.position], (), ending, sigmoid)
    heads = choose_head([_last_layer(network, seen, output)], head, where)
    return Structure(CLASSIFICATION, widths[ending.position], heads, ending, sigmoid)


@torch.no_grad()
def _only_ending(endings: Sequence[Ending], returned: object, where: str) -> Ending:
    """Coarser maps only help training, and logits say what their probabilities say."""
    scores = {ending: ending.logits(returned).softmax(1) for ending in endings}
    finest = max(each.shape[2:].numel() for each in scores.values())
    first, *others = (ending for ending in endings if scores[ending].shape[2:].numel() == finest)
    if all(
        scores[first].shape == scores[e].shape and scores[first].allclose(scores[e], atol=1e-4)
        for e in others
    ):
        return next((ending for ending in (first, *others) if ending.activation == "none"), first)
    keys = (
        dict(zip(map(id, returned.values()), returned, strict=True))
        if isinstance(returned, Mapping)
        else {}
    )
    outputs, choices = tensors_of(returned), []
    for position in (ending.position for ending in (first, *others)):
        about = keys.get(id(outputs[position]), " × ".join(map(str, outputs[position].shape[1:])))
        choices.append(f"{output_name(position)} ({about})")
    raise InputError(
        f"{where} returns several sets of scores: {listed(choices)}. Choose one with --head, or in "
        f"Python head='{output_name(first.position)}'."
    )


def _width(output: Tensor, inputs: Tensor) -> int:
    """How many scores an output holds for a sample, or 0 if it cannot hold scores."""
    if not output.is_floating_point() or output.shape[:1] != inputs.shape[:1]:
        return 0
    if output.ndim == 1 or output.shape[1:] == inputs.shape[2:]:
        return 1
    return output.shape[1] if output.ndim in (2, 4) else 0


def _spatial(output: Tensor) -> bool:
    return output.ndim > 2 and output.shape[-2:] != (1, 1)


def _rectified(output: Tensor) -> bool:
    """A ReLU after the head, as in SqueezeNet, looks linear for as long as no input is negative."""
    step = output.grad_fn
    while step is not None and step.name().startswith(_RESHAPES + _POOLS_AND_READOUTS):
        step = step.next_functions[0][0]
    return step is not None and step.name().lower().startswith("relu")


@torch.no_grad()
def takes_other_sizes(network: nn.Module, used: Preprocessing) -> bool:
    for factor in (0.5, 1.5):
        height, width = (max(1, round(side * factor)) for side in used.size)
        with suppress(RuntimeError, ValueError, AssertionError):
            network(torch.zeros(1, used.channels, height, width))
            return True
    return False


@torch.no_grad()
def side_multiple(network: nn.Module, ending: Ending, base: Preprocessing) -> int | None:
    """What a frame's sides must divide by for the logits to tile it; None if its size is fixed."""
    runs = []
    for multiple in (m for m in _MULTIPLES if m % base.side_multiple == 0):
        odd = -(-_SMALLEST_FRAME // multiple) | 1
        height, width = odd * multiple, (odd + 2) * multiple
        with suppress(RuntimeError, ValueError, AssertionError):
            logits = ending.logits(network(torch.zeros(1, base.channels, height, width)))
            runs.append(multiple)
            if height % logits.shape[2] == 0 and width % logits.shape[3] == 0:
                return multiple
    return runs[0] if runs else None


def weighted_layers(network: nn.Module) -> list[str]:
    """The layers that could end a classifier: those with a matrix of their own."""
    return [
        name
        for name, layer in network.named_modules()
        if name
        and (
            isinstance(layer, nn.Linear | nn.Conv2d | nn.ConvTranspose2d)
            or any(weight.ndim == 2 for weight in layer.parameters(recurse=False))
        )
    ]


@torch.no_grad()
def _linear_heads(
    network: nn.Module, seen: Mapping[str, Tensor], output: Tensor
) -> tuple[Heads, bool] | None:
    """One layer, or two averaged, that give `output` from `seen`, and whether by a sigmoid."""
    output = output.reshape(len(output), -1)
    for heads in _candidates(network, seen, output):
        features = joined_features(network, heads, seen)
        weight, bias = linear_form(network, heads)
        if features.shape != (len(output), weight.shape[1]):
            continue
        logits = nn.functional.linear(features, weight, bias)
        tolerance = 1e-4 * float(output.abs().max())
        for activation in _ACTIVATIONS:
            if (activation(logits) - output).abs().max() <= tolerance:
                return heads, activation is torch.sigmoid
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


def _last_layer(network: nn.Module, seen: Mapping[str, Tensor], output: Tensor) -> Heads:
    """For a head that is not linear, such as a cosine: the last layer with a row for each class."""
    for name, inputs in reversed(list(seen.items())):
        weights = network.get_submodule(name).parameters()
        by_class = any(output[0].numel() in weight.shape[:2] for weight in weights)
        if by_class and isinstance(inputs, Tensor) and len(inputs) == len(output):
            return (name,)
    return ()


def choose_head(candidates: Sequence[Heads], wanted: str | None, where: str) -> Heads:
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
