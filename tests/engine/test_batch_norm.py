import numpy as np
import pytest
import torch
from torch import nn

import fieldfit
from fieldfit._data.augment import match_colours


def adapted_mean(frames, statistics):
    """Of a first layer whose source frames had a mean of 0."""
    network = nn.Sequential(nn.BatchNorm2d(3), nn.Conv2d(3, 2, 1))
    options = {
        "classes": ["a", "b"],
        "mean": 0.5,
        "std": 0.5,
        "settings": {"statistics": statistics},
    }
    run = fieldfit.adapt(network, frames.astype(np.uint8), method="bn", **options)
    return float(run.model.network[0].running_mean.mean())


def test_blending_follows_a_shift_and_not_the_variety_of_frames():
    noise = np.random.default_rng(0).integers(-5, 6, (8, 32, 32, 3))
    dark, varied = 51 + noise, np.linspace(20, 200, 8).round()[:, None, None, None] + noise
    assert adapted_mean(dark, "fresh") == pytest.approx(-0.6, abs=0.01)
    assert adapted_mean(dark, "blended") == pytest.approx(-0.3, abs=0.01)
    assert adapted_mean(varied, "fresh") == pytest.approx(-0.137, abs=0.01)
    assert adapted_mean(varied, "blended") == 0


def test_matched_colours_have_the_models_histogram_and_keep_their_order(monkeypatch):
    monkeypatch.setattr(
        "fieldfit._data.augment.uniform", lambda low, high, *shape: torch.ones(shape)
    )
    pixels, models = torch.rand(2, 2, 3, 256, 256, generator=torch.Generator().manual_seed(0))
    matched = match_colours(pixels, 0.3 * models**2)
    assert (matched - 0.3 * pixels**2).abs().max() < 0.02
