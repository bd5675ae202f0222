"""What a network's stored statistics, and the folder that it came from, say of its inputs."""

from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn

from fieldfit._core.errors import InputError
from fieldfit._core.files import read_json
from fieldfit._core.options import DESCRIPTION
from fieldfit._core.preprocessing import IMAGENET_MEAN, IMAGENET_STD, PreprocessingOptions
from fieldfit._data.augment import centre_crop
from fieldfit._data.decoding import decode
from fieldfit._data.fitting import fit_image
from fieldfit._data.listing import Listing, random_places
from fieldfit._data.rasters import UnreadableImage
from fieldfit._data.streams import to_pixels
from fieldfit._models.model import Model, device_of
from fieldfit._models.networks.backbones import PooledTransformer

# The usual scalings: ImageNet's, from -1 to 1, from 0 to 1, from 0 to 255, and that with a centre.
_USUAL = (
    (IMAGENET_MEAN, IMAGENET_STD),
    *(((mean,), (std,)) for mean, std in ((0.5, 0.5), (0, 1), (0, 0.00392), (0.45, 0.00392))),
)
_IMAGES = 32
_PLAIN_MISFIT, _FAR_BETTER = 0.5, 4  # in nats, and in times


class _Reached(Exception):
    """It ends a forward pass."""


def check_standardising(model: Model, images: Listing, where: str) -> None:
    """Refuse an assumed mean and std, if the first BatchNorm fits another usual pair far better."""
    if not model._origin.assumes_standardising or (pixels := _sample(model, images)) is None:
        return
    used = model.preprocessing
    if (own := _misfit(model, pixels, used.mean, used.std)) <= _PLAIN_MISFIT:
        return
    usual = [pair for pair in _USUAL if len(pair[0]) <= used.channels]
    best, pair = min((_misfit(model, pixels, *pair), pair) for pair in usual)
    if _FAR_BETTER * best < own:
        assumed, likelier = (
            "--mean {} --std {}".format(*(",".join(f"{v:.3g}" for v in each) for each in both))
            for both in ((used.mean, used.std), pair)
        )
        raise InputError(
            f"{where} does not say how its images are standardised, and its BatchNorm statistics "
            f"contradict the usual {assumed}. They fit {likelier}. Give the --mean and --std that "
            "it was trained with."
        )


def _sample(model: Model, images: Listing) -> Tensor | None:
    used, pixels = model.preprocessing, []
    used = replace(used, resize="crop", size=used.window) if used.resize == "none" else used
    for place in random_places(images.names[: 100 * _IMAGES])[:_IMAGES]:
        with suppress(UnreadableImage):
            image = decode(images.fetch(place), used.channels, max(used.size), used.pixel_range)
            pixels.append(to_pixels(fit_image(image.image, used)[None].copy(), device_of(model)))
    return centre_crop(torch.cat(pixels), used) if pixels else None


@torch.no_grad()
def _misfit(model: Model, pixels: Tensor, mean: tuple[float, ...], std: tuple[float, ...]) -> float:
    """The symmetric divergence of the first BatchNorm's inputs from those it stored, or else 0."""
    found = [0.0]

    def measure(norm: nn.BatchNorm2d, given: tuple[Tensor, ...]) -> None:
        if norm.running_mean is not None and norm.running_var is not None and _was_trained(norm):
            variance, centre = torch.var_mean(given[0], (0, 2, 3))
            now, then = variance + norm.eps, norm.running_var + norm.eps
            gap = (centre - norm.running_mean).square()
            found.append(float((((now + gap) / then + (then + gap) / now) / 4 - 0.5).median()))
        raise _Reached

    norms = [layer for layer in model.network.eval().modules() if isinstance(layer, nn.BatchNorm2d)]
    with ExitStack() as hooks, suppress(_Reached):
        for norm in norms:
            hooks.enter_context(norm.register_forward_pre_hook(measure))
        if norms:
            replace(model, preprocessing=replace(model.preprocessing, mean=mean, std=std))(pixels)
    return found[-1]


def _was_trained(norm: nn.BatchNorm2d) -> bool:
    return bool(norm.get_buffer("running_mean").any())


def with_saved_input(model: Model, arch: str, given: PreprocessingOptions) -> Model:
    """A network that starts from one of fieldfit's folders reads images as that model did."""
    folders = (Path(name) for name in (arch, arch.partition(":")[2]) if name)
    file = next((f / DESCRIPTION for f in folders if (f / DESCRIPTION).is_file()), None)
    if file is None:
        return model
    stored = read_json(file)
    own, used, origin = stored["preprocessing"], model.preprocessing, model._origin
    if given.pixel_range is None and own.get("pixel_range"):
        used = replace(used, pixel_range=tuple(own["pixel_range"]))
    swaps = (m.blue_first for m in model.network.modules() if isinstance(m, PooledTransformer))
    if stored.get("blue_first") and not (origin.blue_first or any(swaps)):
        used = replace(used, mean=used.mean[::-1], std=used.std[::-1])
        origin = replace(origin, blue_first=True)
    return replace(model, preprocessing=used, _origin=origin)
