import pytest
import torch
from sklearn.linear_model import LogisticRegression, Ridge

from fieldfit._methods import linear


@pytest.mark.parametrize("with_levels", [True, False])
def test_least_squares_is_scikit_learns_ridge(with_levels):
    features, wanted, weights = 2 + 3 * torch.randn(40, 5), torch.randn(40, 2), 1 + torch.rand(40)
    slopes, levels = linear.least_squares(features, wanted, weights, with_levels, 2.0)
    size = float((features - weights @ features / weights.sum()).square().sum(1).mean())
    theirs = Ridge(2 * size, fit_intercept=with_levels).fit(features, wanted, weights)
    assert (features @ slopes + levels).numpy() == pytest.approx(theirs.predict(features), abs=1e-4)


def test_logistic_regression_is_scikit_learns():
    features = 2 + 3 * torch.randn(300, 4)
    labels = (features[:, :3] + 3 * torch.randn(300, 3)).argmax(1)
    slopes, levels = linear.logistic_regression(
        features, torch.eye(3)[labels], torch.zeros(300, 3), 0.01
    )
    strength = 100 / float(features.var(0, correction=0).sum())
    theirs = LogisticRegression(C=strength, tol=1e-8).fit(features, labels).predict_proba(features)
    assert (features @ slopes + levels).softmax(1).numpy() == pytest.approx(theirs, abs=0.005)
