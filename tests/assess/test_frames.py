import numpy as np
import pytest
from sklearn.metrics import jaccard_score

from fieldfit._assess.frames import accuracy, frames_estimate, miou, totals_of
from fieldfit._assess.metrics import confusion


def test_the_mean_iou_leaves_out_absent_classes():
    random = np.random.default_rng(0)
    truth, said = random.integers(0, 2, 200), random.integers(0, 3, 200)
    expected = jaccard_score(truth, said, labels=[0, 1], average="macro")
    assert miou(totals_of(confusion(truth, said, 3))) == pytest.approx(expected)


def frames(random, pixels, rate):
    """Of two classes, with a third that never occurs. Frames differ in how hard they are."""
    rates = random.beta(40 * rate, 40 * (1 - rate), len(pixels))
    truths = [random.integers(0, 2, count) for count in pixels]
    said = [x ^ (random.random(len(x)) > own) for x, own in zip(truths, rates, strict=True)]
    return np.stack([totals_of(confusion(*each, 3)) for each in zip(truths, said, strict=True)])


def test_the_estimate_from_one_whole_frame_covers_the_sites_scores():
    random, whole, covered = np.random.default_rng(0), np.arange(5) == 0, []
    site = frames(random, [2000] * 500, 0.8).sum(0)
    for _ in range(200):
        held = frames(random, [2000, 200, 200, 200, 200], 0.8)
        found = frames_estimate(held, held, whole, "abc")
        intervals = [found["interval"], found["miou_interval"], found["by_class"]["a"]["interval"]]
        low, high = np.transpose(intervals)
        truth = np.array([accuracy(site), miou(site), 0.8])
        covered.append([*((low <= truth) & (truth <= high)), high[0] - low[0]])
    *shares, width = np.mean(covered, axis=0)
    assert min(shares) >= 0.9
    assert width < 0.4
    assert found["by_class"]["c"] is None


def test_parts_of_frames_that_taught_do_not_raise_the_estimate():
    random = np.random.default_rng(0)
    held = np.r_[frames(random, [2000], 0.6), frames(random, [200] * 4, 0.99)]
    found = frames_estimate(held, held, np.arange(5) == 0, "abc")
    assert found["accuracy"] == accuracy(held[0])
    for count, whole in ((5, [0] * 5), (2, [1, 0]), (0, [])):
        assert frames_estimate(held[:count], held[:count], np.array(whole, bool), "abc") is None
