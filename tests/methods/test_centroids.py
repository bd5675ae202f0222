import numpy as np
import torch
from scipy.spatial.distance import cdist

from fieldfit._priors import read_prior
from fieldfit.parts import Batch, Centroids, Outputs


def labels_of(labeller, logits, features):
    everyone = Batch(torch.arange(len(logits)))
    labeller.watch(everyone, Outputs(logits, features))
    labeller.settle(0)
    return labeller.targets(everyone).labels.numpy()


def sample():
    random = torch.Generator().manual_seed(0)
    features = torch.randn(90, 6, generator=random)
    return 2 * features[:, :4] + torch.randn(90, 4, generator=random), features


def test_labels_match_a_plain_rendering():
    logits, features = sample()
    unit = np.hstack([features, np.ones((90, 1))])
    unit /= np.linalg.norm(unit, axis=1, keepdims=True)
    weights = logits.softmax(1).numpy()
    for _ in range(2):
        centroids = [np.average(unit, axis=0, weights=column) for column in weights.T]
        expected = cdist(unit, centroids, "cosine").argmin(1)
        weights = np.eye(4)[expected]
    assert labels_of(Centroids(), logits, features).tolist() == expected.tolist()


def test_a_class_without_a_sample_gets_labels_only_if_the_prior_demands_them():
    logits, features = sample()
    logits[:, 3] = -200
    assert 3 not in labels_of(Centroids(), logits, features)
    prior = read_prior({"d": {"min": 0.2}}, list("abcd"))
    assert (labels_of(Centroids(prior), logits, features) == 3).sum() >= 18
