"""Running any network, and treating its last layers as one linear map.

A classifier's logits are the mean of its heads' outputs; nearly all have one head. A head is a
`Linear`, or a 1 × 1 convolution.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from fieldfit._core.samples import Outputs


def run_network(network: nn.Module, heads: Sequence[str], inputs: Tensor) -> Outputs:
    """Logits for two classes or more, and the heads' inputs side by side."""
    seen: dict[nn.Module, Tensor] = {}
    layers = [network.get_submodule(name) for name in heads]
    hooks = [
        layer.register_forward_pre_hook(lambda layer, args: seen.update({layer: args[0]}))
        for layer in layers
    ]
    try:
        logits = logits_of(network(inputs))
    finally:
        for hook in hooks:
            hook.remove()
    if not layers:
        return Outputs(two_sided(logits))
    features = torch.cat([seen[layer].flatten(1) for layer in layers], dim=1)
    return Outputs(apply_heads(network, heads, features), features)


def logits_of(returned: Any) -> Tensor:
    """Unwrap what transformers and torchvision return."""
    if isinstance(returned, Mapping):
        return logits_of(returned["logits"] if "logits" in returned else returned["out"])
    return returned if isinstance(returned, Tensor) else logits_of(returned[0])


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
        layer.weight.copy_(block.reshape(layer.weight.shape) * len(layers))
    biased = [layer for layer in layers if layer.bias is not None]
    if bias is not None:
        for layer in biased:
            layer.bias.copy_(bias * len(layers) / len(biased))
