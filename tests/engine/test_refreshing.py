import pytest
import torch
from torch import nn

from fieldfit._data.streams import FeatureStream
from fieldfit._engine.refreshing import class_weights, refresh_statistics


def refreshed(features, predicted, classes, size=16):
    """A layer whose source data had a mean of 0 and a variance of 1."""
    norm, (rows, weights) = nn.BatchNorm1d(features.shape[1]), class_weights(predicted, classes)
    batches = list(zip(rows.split(size), weights.split(size), strict=True))
    assert refresh_statistics(norm, norm, FeatureStream(features, torch.device("cpu")), batches)
    return norm


def test_the_statistics_are_those_of_the_weighted_mixture():
    features, predicted = 3 + 2 * torch.randn(100, 4), (torch.arange(100) >= 90).long()
    weights = 1 / (3 * (predicted.bincount()[predicted] + 2))
    mean = weights @ features
    variance = weights @ features.square() + (1 - weights.sum()) - mean.square()
    norm = refreshed(features, predicted, 3)
    torch.testing.assert_close(norm.running_mean, mean)
    torch.testing.assert_close(norm.running_var, variance)


def test_a_mix_of_classes_is_no_shift_and_a_shift_is_followed():
    predicted = (torch.arange(2000) % 10 == 0).long()
    features = 2.0 * predicted[:, None] - 1
    assert float(features.mean()) == pytest.approx(-0.8)
    assert float(refreshed(features, predicted, 2).running_mean) == pytest.approx(0, abs=0.01)
    assert float(refreshed(features + 5, predicted, 2).running_mean) == pytest.approx(5, abs=0.05)


def test_more_classes_than_images_in_the_sample():
    rows, weights = class_weights(torch.arange(3000) % 300, 300)
    assert len(rows) == 128
    assert float(weights.sum()) == pytest.approx(10 / 12)


def test_a_network_without_statistics_is_not_run():
    assert not refresh_statistics(nn.Linear(2, 2), pytest.fail, None, [(torch.ones(1),) * 2])
