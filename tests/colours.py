"""Images whose class is their colour, and models that are right on all of them."""

import numpy as np
import torch
from support import save
from torch import nn

import fieldfit

COLOURS = ["red", "green", "blue"]
INPUT = {"image_size": 16, "resize": "squash", "mean": 0, "std": 1}


def tinted(count, seed=0, side=16):
    """The colours take turns."""
    noise = np.random.default_rng(seed).integers(0, 100, (count, side, side, 3))
    return (noise + 140 * np.eye(3)[np.arange(count) % 3, None, None]).astype(np.uint8)


def write_tinted(folder, count=6, name="{index}.png"):
    """Gives each file's name and class."""
    labels = {name.format(index=i, colour=COLOURS[i % 3]): COLOURS[i % 3] for i in range(count)}
    for path, pixels in zip(labels, tinted(count), strict=True):
        save(folder / path, pixels)
    return labels


def by_colour(weights=None):
    weights = 9 * torch.eye(3) if weights is None else torch.tensor(weights, dtype=torch.float)
    head = nn.Linear(3, len(weights))
    head.weight.data, head.bias.data = weights, torch.zeros(len(weights))
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), head)


def colour_model():
    return fieldfit.load(by_colour(), classes=COLOURS, **INPUT)


def by_pixel(weights):
    layer = nn.Conv2d(3, len(weights), 1, bias=False)
    layer.weight.data = 9 * torch.tensor(weights, dtype=torch.float)[..., None, None]
    return nn.Sequential(layer)


def leaf_model(network=None, **options):
    network = network or by_pixel([[1, 0, 0], [0, 1, 0]])
    own = {"classes": ["background", "leaf"], "resize": "none", "mean": 0, "std": 1}
    return fieldfit.load(network, **own | options)


def leaf_frame(index=0):
    """A green box near a corner of a red frame, and its mask."""
    mask = np.zeros((40, 56), np.uint8)
    mask[4 : 19 + index, 6:27] = 1
    noise = np.random.default_rng(index).integers(0, 30, (*mask.shape, 3))
    return (noise + 180 * np.eye(3)[mask]).astype(np.uint8), mask
