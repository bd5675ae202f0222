"""Running any network, and treating its last layers as one linear map.

A classifier's logits are the mean of its heads' outputs; nearly all have one head. A head is a
`Linear`, or a 1 × 1 convolution.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.utils import parametrize

from fieldfit._core.contracts import Outputs

MAIN_OUTPUTS = ("logits", "out")  # as transformers and torchvision name them
_UPSETS = ((10.0, 1.0), (-10.0, -1.0))  # a factor and a shift
_ROUNDING = 1e-3


@dataclass(frozen=True)
class Ending:
    """Where no linear head gives the logits: which output holds them, and behind what."""

    position: int = 0
    activation: str = "none"

    def logits(self, returned: Any) -> Tensor:
        output = tensors_of(returned)[self.position]
        if output.ndim in (1, 3):  # a single logit, squeezed
            output = output.unsqueeze(1)
        elif output.shape[2:] == (1, 1):
            output = output.flatten(1)
        if self.activation == "softmax":
            output = output.clamp_min(1e-30).log()
        elif self.activation == "sigmoid":
            output = output.logit(1e-6)
        return two_sided(output)


@torch.no_grad()
def ending_of(
    network: nn.Module, inputs: Tensor, output: Tensor, position: int, width: int
) -> Ending:
    """By its values. Probabilities stay such when the layers that give the scores are upset."""
    if _activation([output], width) == "none":
        return Ending(position)
    scoring = {
        name: tensor
        for name, tensor in network.named_parameters()
        if width in tensor.shape[:2] and tensor.is_floating_point()
    }
    changes = (
        {name: factor * t + shift for name, t in scoring.items()} for factor, shift in _UPSETS
    )
    upset = [tensors_of(functional_call(network, each, (inputs,)))[position] for each in changes]
    network(inputs)  # a layer may keep what it has made of its weights
    return Ending(position, _activation([output, *(x for x in upset if x.isfinite().all())], width))


def _activation(outputs: Sequence[Tensor], width: int) -> str:
    values = torch.cat(list(outputs)).float()
    if values.min() < -_ROUNDING:
        return "none"
    if width > 1 and (sums := values.sum(1)).min() > (1 - _ROUNDING) * sums.max() > 0:
        return "softmax"  # perhaps in percent, or summed over folds
    return "sigmoid" if values.max() <= 1 + _ROUNDING else "none"


def run_network(
    network: nn.Module, heads: Sequence[str], inputs: Tensor, ending: Ending | None = None
) -> Outputs:
    """Logits for two classes or more, and the heads' inputs side by side."""
    with watching(network, heads) as seen:
        returned = network(inputs)
    if not heads:
        return Outputs((ending or Ending()).logits(returned))
    features = joined_features(network, heads, seen)
    logits = ending.logits(returned) if ending else apply_heads(network, heads, features)
    return Outputs(logits, features)


@contextmanager
def watching(network: nn.Module, names: Sequence[str]) -> Iterator[dict[str, Tensor]]:
    """Collect the input of each named layer, in the order in which they are first called."""
    seen: dict[str, Tensor] = {}
    hooks = [
        network.get_submodule(name).register_forward_pre_hook(
            lambda _, args, name=name: seen.update({name: args[0]} if args else {})
        )
        for name in names
    ]
    try:
        yield seen
    finally:
        for hook in hooks:
            hook.remove()


def joined_features(network: nn.Module, heads: Sequence[str], seen: Mapping[str, Tensor]) -> Tensor:
    return torch.cat([_pooled(network.get_submodule(name), seen[name]) for name in heads], dim=1)


def _pooled(layer: nn.Module, inputs: Tensor) -> Tensor:
    """A head that runs at every position and is then averaged is one that reads the average."""
    if inputs.ndim > 2 and isinstance(layer, nn.Linear):
        return inputs.flatten(1, -2).mean(1)
    if inputs.ndim > 2 and getattr(layer, "kernel_size", None) == (1, 1):
        return inputs.flatten(2).mean(2)
    return inputs.flatten(1)


def tensors_of(returned: Any) -> list[Tensor]:
    """Every tensor in what a network returned, the main output first."""
    if isinstance(returned, Tensor):
        return [returned]
    if isinstance(returned, Mapping):
        returned = [returned[key] for key in sorted(returned, key=lambda k: k not in MAIN_OUTPUTS)]
    if isinstance(returned, list | tuple):
        return [tensor for part in returned for tensor in tensors_of(part)]
    return tensors_of(returned.logits) if hasattr(returned, "logits") else []


def two_sided(logits: Tensor) -> Tensor:
    """A single logit z becomes (−z/2, z/2), whose softmax is its sigmoid."""
    return torch.cat([-logits, logits], dim=1) / 2 if logits.shape[1] == 1 else logits


def apply_heads(network: nn.Module, heads: Sequence[str], features: Tensor) -> Tensor:
    return two_sided(nn.functional.linear(features, *linear_form(network, heads)))


def linear_form(network: nn.Module, heads: Sequence[str]) -> tuple[Tensor, Tensor | None]:
    """The weight and bias that take the joined features to the logits."""
    layers: list[Any] = [network.get_submodule(name) for name in heads]
    weight = torch.cat([layer.weight.flatten(1) for layer in layers], dim=1) / len(layers)
    biases = [layer.bias for layer in layers if layer.bias is not None]
    return weight, torch.stack(biases).sum(0) / len(layers) if biases else None


@torch.no_grad()
def assign_linear_form(
    network: nn.Module, heads: Sequence[str], weight: Tensor, bias: Tensor | None
) -> None:
    """The inverse of `linear_form`."""
    layers: list[Any] = [network.get_submodule(name) for name in heads]
    blocks = weight.split([layer.weight[0].numel() for layer in layers], dim=1)
    for layer, block in zip(layers, blocks, strict=True):
        _assign_weight(layer, block.reshape(layer.weight.shape) * len(layers))
    biased = [layer for layer in layers if layer.bias is not None]
    if bias is not None:
        for layer in biased:
            layer.bias.copy_(bias * len(layers) / len(biased))


def _assign_weight(layer: Any, weight: Tensor) -> None:
    """A weight-normalised layer computes its weight anew, so a copy into it would be lost."""
    if parametrize.is_parametrized(layer, "weight"):
        layer.weight = weight
        return
    layer.weight.copy_(weight)
    if hasattr(layer, "weight_g"):  # the older weight_norm
        layer.weight_v.copy_(weight)
        layer.weight_g.copy_(weight.square().sum_to_size(layer.weight_g.shape).sqrt())
