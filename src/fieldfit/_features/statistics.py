"""An image as the means and deviations of some channels, from the pixels to the later layers.

The last layers are left out: they tell the images that a model learnt from apart from any others.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

import torch
from torch import Tensor, nn

from fieldfit._core.contracts import Outputs
from fieldfit._models.model import Model, device_of
from fieldfit._models.probing import noise

_DEPTHS = (0, 0.25, 0.5, 0.75)
_MOST_CHANNELS = 48


class _AllSeen(Exception):
    """It ends a forward pass."""


class ChannelStatistics:
    """Runs a model, and keeps the statistics of its input and of the named layers' outputs."""

    def __init__(self, model: Model, layers: Sequence[str]) -> None:
        self.model, self.layers = model, list(layers)
        self._calls: list[Tensor] = []

    def __call__(self, pixels: Tensor) -> Outputs:
        with _watching(self.model.network, self.layers, len(pixels)) as seen:
            outputs = self.model(pixels)
        self._calls.append(self._joined(pixels, seen))
        return outputs

    def _joined(self, pixels: Tensor, seen: dict[str, Tensor]) -> Tensor:
        parts = [seen[name] for name in self.layers]
        return torch.cat([_moments(pixels.flatten(2)), *parts], dim=1).cpu()

    def take(self) -> Tensor:
        """A row for each image of the last batch. The tiles of a frame are averaged."""
        calls, self._calls = self._calls, []
        return torch.stack(calls).mean(0)

    def rows(self, pixels: Tensor) -> Tensor:
        """Without the layers behind the last one that is watched."""
        watching = _watching(self.model.network, self.layers, len(pixels), stops=True)
        with watching as seen, suppress(_AllSeen):
            self.model(pixels)
        return self._joined(pixels, seen)

    @torch.no_grad()
    def fingerprint(self) -> Tensor:
        """It changes with any weight or preprocessing that the statistics depend on."""
        return self.rows(_probe(self.model)[:1])[0]


@torch.no_grad()
def choose_layers(model: Model, reach: float = 1) -> list[str]:
    """Linear and convolutional layers at fixed depths, of those that keep the images apart.

    A `reach` under 1 brings them nearer to the input.
    """
    kinds, pixels = nn.Linear | nn.Conv2d, _probe(model)
    names = [name for name, layer in model.network.named_modules() if isinstance(layer, kinds)]
    passes = []
    for batch in (pixels, pixels[[0, 0]]):
        with _watching(model.network.eval(), names, len(batch)) as seen:
            model(batch)
        passes.append(seen)
    mixed, alone = passes
    usable = [name for name in mixed if name in alone and alike(mixed[name][0], alone[name][1])]
    places = (int(reach * depth * (len(usable) - 1)) for depth in _DEPTHS if usable)
    return list(dict.fromkeys(usable[place] for place in places))


def alike(first: Tensor, second: Tensor) -> bool:
    """As far as another device or batch rounds differently."""
    return first.shape == second.shape and bool((first - second).norm() <= 0.01 * first.norm())


def _probe(model: Model) -> Tensor:
    """Two unlike images."""
    brightness = torch.tensor([1, 0.3]).view(2, 1, 1, 1)
    return (brightness * noise(model.preprocessing).sigmoid()).to(device_of(model))


@contextmanager
def _watching(
    network: nn.Module, names: Sequence[str], images: int, stops: bool = False
) -> Iterator[dict[str, Tensor]]:
    seen: dict[str, Tensor] = {}

    def keep(name: str, layer: nn.Module, _: object, output: Tensor) -> None:
        if name in seen or output.ndim < 2 or len(output) % images:
            return
        values = output.movedim(1, -1) if isinstance(layer, nn.Conv2d) else output
        values = values[..., :: -(-values.shape[-1] // _MOST_CHANNELS)]
        seen[name] = _moments(values.reshape(images, -1, values.shape[-1]).mT)
        if stops and len(seen) == len(names):
            raise _AllSeen

    with ExitStack() as hooks:
        for name in names:
            layer = network.get_submodule(name)
            hooks.enter_context(layer.register_forward_hook(partial(keep, name)))
        yield seen


def _moments(values: Tensor) -> Tensor:
    """From images × channels × places. `std` itself is several times as slow."""
    mean = values.float().mean(2, keepdim=True)
    return torch.cat([mean[..., 0], (values - mean).square().mean(2).sqrt()], dim=1)
