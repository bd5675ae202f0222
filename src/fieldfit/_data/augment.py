"""Augmentation of whole batches. Random numbers come from the CPU, whatever the device."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, avg_pool2d, grid_sample

from fieldfit._core.preprocessing import Preprocessing

_SMALLEST_CROP = 224 / 256
_SHIFT = 4 / 28
_ROTATION = math.radians(10)
_ZOOM = 1.25
_QUANTILES = 33


def uniform(low: float, high: float, *shape: int) -> Tensor:
    return torch.empty(shape).uniform_(low, high)


def mirror_signs(count: int, augment: Sequence[str]) -> Tensor:
    return uniform(-1, 1, count).sign() if "flip" in augment else torch.ones(count)


def warp(
    maps: Tensor,
    windows: Tensor,
    size: Sequence[int],
    mode: str = "bilinear",
    padding: str = "border",
) -> Tensor:
    """Sample each of N maps through its 2 × 3 affine window, in coordinates from -1 to 1."""
    grid = affine_grid(windows.to(maps.device), [len(maps), 1, *size], align_corners=False)
    return grid_sample(maps, grid, mode, padding, align_corners=False)


def centre_crop(pixels: Tensor, preprocessing: Preprocessing) -> Tensor:
    (height, width), (top, left) = preprocessing.size, preprocessing.margin
    return pixels[..., top : top + height, left : left + width]


def augment_images(pixels: Tensor, preprocessing: Preprocessing) -> Tensor:
    """`pixels` hold the centre crop and its margin. The result has the model's input size."""
    augment, count = preprocessing.augment, len(pixels)
    if not augment:
        return centre_crop(pixels, preprocessing)
    extent = torch.tensor(preprocessing.size[::-1]) / torch.tensor(pixels.shape[:1:-1])
    extent, offset, angle = extent.repeat(count, 1), torch.zeros(count, 2), torch.zeros(count)
    if "crop" in augment:
        if not any(preprocessing.margin):
            extent *= uniform(_SMALLEST_CROP, 1, count, 1)
        offset += uniform(-1, 1, count, 2) * (1 - extent)
    if "zoom" in augment:
        extent *= _ZOOM ** uniform(-1, 1, count, 1)
    if "shift" in augment:
        offset += 2 * uniform(-_SHIFT, _SHIFT, count, 2)
    if "rotate" in augment:
        angle = uniform(-_ROTATION, _ROTATION, count)
    extent[:, 0] *= mirror_signs(count, augment)
    turn = torch.stack([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], 1).view(-1, 2, 2)
    windows = torch.cat([turn * extent[:, None, :], offset[:, :, None]], dim=2)
    # What lies outside the image takes the colour of its edge, which is usually background.
    edges = [pixels[..., 0, :], pixels[..., -1, :], pixels[..., 0], pixels[..., -1]]
    background = torch.cat(edges, dim=2).median(dim=2).values[..., None, None]
    return warp(pixels - background, windows, preprocessing.size, padding="zeros") + background


def disturb_colours(pixels: Tensor) -> Tensor:
    """Change exposure, tint, contrast, saturation, sharpness and noise. No pixel moves."""

    def factor(spread: float, channels: int = 1) -> Tensor:
        return (spread ** uniform(-1, 1, len(pixels), channels, 1, 1)).to(pixels.device)

    pixels = pixels.clamp(0, 1) ** factor(1.4) * factor(1.4) * factor(1.1, pixels.shape[1])
    pixels = torch.lerp(pixels.mean((1, 2, 3), keepdim=True), pixels, factor(1.4))
    pixels = torch.lerp(pixels.mean(1, keepdim=True), pixels, factor(1.5))
    blurred = avg_pool2d(pixels, 3, stride=1, padding=1, count_include_pad=False)
    pixels = torch.lerp(blurred, pixels, factor(3).clamp(max=1))
    noise = torch.randn(pixels.shape[1:]).to(pixels.device)
    return (pixels + 0.01 * factor(3) * noise).clamp(0, 1)


def match_colours(pixels: Tensor, models: Tensor) -> Tensor:
    """Move each image's histograms a random part of the way to those of its model image."""
    levels = torch.linspace(0, 1, _QUANTILES, device=pixels.device)
    own, wanted = (
        images[..., ::4, ::4].flatten(2).quantile(levels, dim=2).permute(1, 2, 0).contiguous()
        for images in (pixels, models)
    )
    values = pixels.flatten(2).contiguous()
    above = torch.searchsorted(own, values).clamp(1, _QUANTILES - 1)
    low, high = own.gather(2, above - 1), own.gather(2, above)
    part = ((values - low) / (high - low).clamp(min=1e-6)).clamp(0, 1)
    matched = wanted.gather(2, above - 1).lerp(wanted.gather(2, above), part)
    strength = uniform(0, 1, len(pixels), 1, 1).sqrt().to(pixels.device)
    return values.lerp(matched, strength).view(pixels.shape)
