import numpy as np
import pytest
import torch
from sklearn import metrics

from fieldfit._assess.metrics import Scorecard

RANDOM = np.random.default_rng(0)
TRUTH = RANDOM.integers(0, 3, 2000)  # the fourth class is absent
P = torch.tensor(RANDOM.normal(0, 1.5, (2000, 4)) + 2 * np.eye(4)[TRUTH]).softmax(1).numpy()
SAID = P.argmax(1)


@pytest.fixture(scope="module")
def scores():
    card = Scorecard("abcd", with_iou=True)
    for rows in np.array_split(np.arange(2000), 7):
        card.add(torch.tensor(P[rows]).log(), torch.tensor(SAID[rows]), torch.tensor(TRUTH[rows]))
    return card.summary()


def test_scores_agree_with_scikit_learn(scores):
    present = {"labels": range(3), "average": None}
    iou = metrics.jaccard_score(TRUTH, SAID, **present)
    assert scores["accuracy"] == pytest.approx(metrics.accuracy_score(TRUTH, SAID))
    assert scores["balanced_accuracy"] == pytest.approx(
        metrics.recall_score(TRUTH, SAID, **present).mean()
    )
    assert scores["nll"] == pytest.approx(metrics.log_loss(TRUTH, P, labels=range(4)))
    assert scores["brier"] == pytest.approx(((P - np.eye(4)[TRUTH]) ** 2).sum(1).mean())
    assert scores["miou"] == pytest.approx(iou.mean())
    assert list(scores["iou"].values()) == pytest.approx([*iou, None])
    assert scores["by_class"]["b"]["precision"] == pytest.approx(
        metrics.precision_score(TRUTH, SAID, **present)[1]
    )


def test_ece_has_fifteen_even_bins(scores):
    bins = np.digitize(P.max(1), np.linspace(0, 1, 16), right=True)
    gaps = (SAID == TRUTH) - P.max(1)
    assert scores["ece"] == pytest.approx(sum(abs(gaps[bins == b].sum()) for b in set(bins)) / 2000)


def test_coverage_keeps_the_most_confident(scores):
    assert len(scores["coverage"]) == 10
    for point in scores["coverage"]:
        kept = P.max(1) > point["min_confidence"]
        assert point["coverage"] == pytest.approx(kept.mean())
        assert point["accuracy"] == pytest.approx((SAID == TRUTH)[kept].mean())
