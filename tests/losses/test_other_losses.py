import numpy as np
import pytest
import torch
from scipy import special, stats

from fieldfit._losses import energy, information_loss, lrent_labels, mrent, mrkld, mrl2

LOGITS = np.random.default_rng(0).normal(0, 3, (20, 5))
P = special.softmax(LOGITS, axis=1)


def test_information_loss_is_minus_the_mutual_information():
    expected = -stats.entropy(P, P.mean(0, keepdims=True), axis=1).mean()
    assert information_loss(torch.tensor(P).log()).item() == pytest.approx(expected)


def test_information_loss_has_a_finite_gradient_when_a_class_is_never_predicted():
    logits = torch.tensor([[80.0, -80.0], [80.0, -80.0]], requires_grad=True)
    information_loss(logits.log_softmax(1)).backward()
    assert logits.grad.isfinite().all()


def test_energy():
    assert energy(torch.tensor([[2.0, 0.0, -1.0]])).item() == pytest.approx(-2.169846, abs=1e-6)


def test_regularisers():
    logits, uniform = torch.tensor(LOGITS), np.full_like(P, 0.2)
    np.testing.assert_allclose(mrkld(logits), stats.entropy(uniform, P, axis=1) + np.log(5))
    np.testing.assert_allclose(mrent(logits), -stats.entropy(P, axis=1))
    np.testing.assert_allclose(mrl2(logits), np.linalg.norm(P, axis=1) ** 2)


def test_lrent_labels():
    ratios = P / np.linspace(0.5, 0.9, 5)
    expected = ratios**4 / (ratios**4).sum(1, keepdims=True)
    np.testing.assert_allclose(lrent_labels(torch.tensor(ratios).log(), 0.25), expected)
