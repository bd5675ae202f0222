import pytest
import torch
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.neighbors import NearestCentroid

from fieldfit._methods.auto.constants import CONCENTRATION
from fieldfit._methods.auto.guidance import with_source_centroids


def drawn(classes):
    random = torch.Generator().manual_seed(0)
    answers = torch.randn(20, 4, generator=random).softmax(1)
    target, examples = torch.randn(2, 20, 50, generator=random)
    return answers, target, examples, torch.arange(20) % classes


def test_the_product_against_scikit_learns_centroids():
    answers, target, examples, labels = drawn(classes=4)
    means = NearestCentroid().fit(examples.numpy(), labels.numpy()).centroids_
    distances = cdist(target.numpy() - means.mean(0), means - means.mean(0), "cosine")
    expected = softmax(answers.log().numpy() - 2 * CONCENTRATION * distances, axis=1)
    assert with_source_centroids(answers, target, examples, labels) == pytest.approx(
        expected, abs=1e-4
    )


def test_a_class_without_examples_keeps_its_probability():
    answers, *rest = drawn(classes=3)
    opinion = with_source_centroids(answers, *rest)
    assert opinion[:, 3].equal(answers[:, 3])
    assert opinion.sum(1) == pytest.approx(torch.ones(20))
