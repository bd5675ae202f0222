"""What one hooked forward pass tells of a network: its task, its head and its width."""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fieldfit._core.errors import InputError
from fieldfit._core.preprocessing import Preprocessing
from fieldfit._core.task import CLASSIFICATION, SEGMENTATION
from fieldfit._models import head_search
from fieldfit._models.failures import refusing
from fieldfit._models.heads import MAIN_OUTPUTS, Ending, tensors_of, watching

_MULTIPLES = (1, 2, 4, 8, 14, 16, 32, 64)
_SMALLEST_FRAME = 128
_RESHAPES = ("Upsample", "View", "Squeeze", "Unsqueeze", "Clone", "Alias", "Permute")


class Anatomy(NamedTuple):
    task: str
    width: int
    heads: tuple[str, ...]
    ending: Ending | None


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


def probe(
    network: nn.Module, inputs: Tensor, classes: int | None, head: str | None, where: str
) -> Anatomy:
    """`classes`, if known, tells the logits from a network's other outputs."""
    layers = head_search.weighted_layers(network)
    # With gradients, each output remembers the operation that made it.
    with (
        refusing(*does_not_run(where, inputs)),
        watching(network, layers) as seen,
        torch.enable_grad(),
    ):
        returned = network(inputs)
    widths = {
        position: width
        for position, output in enumerate(tensors_of(returned))
        if (width := _width(output, inputs))
    }
    if not widths:
        raise InputError(
            f"{where} returns no scores for classes. It must take N × C × H × W images and "
            "return N × classes, or N × classes × height × width."
        )
    outputs = tensors_of(returned)
    fitting = [position for position, width in widths.items() if max(width, 2) == classes]
    positions = fitting or list(widths)
    if head is None and isinstance(returned, Mapping) and set(MAIN_OUTPUTS) & set(returned):
        positions = positions[:1]
    first = positions[0]
    if not outputs[first].isfinite().all():
        raise InputError(f"{where} returns NaN or infinity. Take an earlier checkpoint.")
    ending = Ending(first, _activation(outputs[first]))
    if _spatial(outputs[first]) and (head is None or all(_spatial(outputs[p]) for p in widths)):
        if head is not None:
            raise InputError(f"--head is for classifiers, and {where} segments. Leave it out.")
        return Anatomy(SEGMENTATION, widths[first], (), ending)
    found = {
        heads: widths[position]
        for position in (positions if head is None else widths)
        if not _spatial(outputs[position])
        and (heads := head_search.linear_heads(network, seen, outputs[position]))
    }
    if found:
        heads = head_search.choose(list(found), head, where)
        return Anatomy(CLASSIFICATION, found[heads], heads, None)
    heads = head_search.choose([head_search.last_layer(network, seen, outputs[first])], head, where)
    return Anatomy(CLASSIFICATION, widths[first], heads, ending)


def _width(output: Tensor, inputs: Tensor) -> int:
    """How many scores an output holds for a sample, or 0 if it cannot hold scores."""
    if not output.is_floating_point() or output.shape[:1] != inputs.shape[:1]:
        return 0
    if output.ndim == 1 or output.shape[1:] == inputs.shape[2:]:
        return 1
    return output.shape[1] if output.ndim in (2, 4) else 0


def _spatial(output: Tensor) -> bool:
    return output.ndim > 2 and output.shape[-2:] != (1, 1)


def _activation(output: Tensor) -> str:
    step = output.grad_fn
    while step is not None and step.name().startswith(_RESHAPES):
        step = step.next_functions[0][0]
    name = "" if step is None else step.name().lower()
    return next((kind for kind in ("softmax", "sigmoid") if name.startswith(kind)), "none")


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
