import numpy as np
import pytest
from scipy.stats import binomtest

from fieldfit._assess.intervals import accuracy_interval, paired_difference, precise_threshold


@pytest.mark.parametrize(("right", "count"), [(0, 7), (7, 7), (1, 2), (183, 200)])
def test_the_interval_is_scipys_exact_one(right, count):
    assert accuracy_interval(right, count) == pytest.approx(binomtest(right, count).proportion_ci())


@pytest.mark.parametrize(
    ("won", "lost", "count"), [(0.1, 0.02, 100), (0.02, 0.02, 50), (0.3, 0.3, 30)]
)
def test_the_paired_interval_covers_the_difference(won, lost, count):
    draws = np.random.default_rng(0).choice(3, (1000, count), p=[won, lost, 1 - won - lost])
    intervals = np.array([paired_difference(row != 1, row != 0)["interval"] for row in draws])
    assert ((intervals[:, 0] <= won - lost) & (won - lost <= intervals[:, 1])).mean() >= 0.93


def test_pairing_finds_a_gain_that_two_intervals_would_hide():
    other, right = np.arange(200) < 160, np.arange(200) < 170
    assert accuracy_interval(170, 200)[0] < accuracy_interval(160, 200)[1]
    assert paired_difference(right, other)["verdict"] == "better"
    assert paired_difference(other, right)["verdict"] == "worse"


@pytest.mark.parametrize("lowest", [0.5, 0.75])
def test_the_threshold_keeps_its_promise_and_is_of_use(lowest):
    """Confidences are uniform and calibrated, so the precision from t on is (1 + t) / 2."""
    random, chosen = np.random.default_rng(0), []
    for _ in range(300):
        confidence = random.uniform(lowest, 1, 400)
        found = precise_threshold(confidence, random.random(400) < confidence, 0.9, 0.95)
        chosen.append(found["min_confidence"] or 1)
        assert found["coverage"] == (confidence >= chosen[-1]).mean()
    assert (np.array(chosen) >= 0.8).mean() >= 0.95
    assert (np.array(chosen) < 1).mean() > 0.4


def test_images_of_one_confidence_are_kept_or_left_together():
    right = np.arange(200) < 150
    assert precise_threshold(np.ones(200), right, 0.9, 0.95)["min_confidence"] is None


def test_the_fewest_images_are_just_enough():
    def found(count):
        return precise_threshold(np.linspace(0.5, 1, count), np.ones(count, bool), 0.95, 0.95)

    fewest = found(10)["fewest_images"]
    assert (found(fewest - 1)["coverage"], found(fewest)["coverage"]) == (0, 1)
