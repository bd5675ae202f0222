import numpy as np
import pytest
from scipy import stats

from fieldfit._check.estimate import estimate_change, labels_to_settle
from fieldfit._check.sample import frame_design, image_design


def one_stratum(changed, images):
    return frame_design((np.arange(images) < changed).astype(float))


def labelled(*counts):
    gains = np.repeat([1.0, -1.0, 0.0], counts)
    return np.arange(len(gains)), gains


def test_a_large_sample_gives_the_textbook_interval():
    rows, gains = labelled(1000, 600, 400)
    error = stats.sem(gains) * np.sqrt(1 - 2000 / 5000)
    expected = np.array([gains.mean(), *stats.norm.interval(0.95, gains.mean(), error)]) / 4
    assert estimate_change(one_stratum(5000, 20000), rows, gains) == pytest.approx(expected, 5e-3)


def test_strata_are_weighted_by_their_size_and_not_by_their_labels():
    design = image_design(np.arange(600) < 300, np.arange(600.0))
    rows = np.r_[0:5, 100:110, 200:230]
    gains = np.r_[[-1.0] * 5, [0.0] * 10, [1.0] * 15, [0.0] * 15]
    assert estimate_change(design, rows, gains).estimate == pytest.approx((-100 + 0 + 50) / 600)


def test_labelling_every_changed_image_leaves_no_doubt():
    design = one_stratum(10, 100)
    assert estimate_change(design, *labelled(5, 4, 1)) == (0.01, 0.01, 0.01)
    assert estimate_change(design, *labelled(5, 5, 0)).verdict == "unclear"
    assert labels_to_settle(design, *labelled(5, 5, 0)) is None


def test_unchanged_images_say_nothing():
    design, rows = one_stratum(10, 100), np.arange(50, 90)
    assert estimate_change(design, rows, np.zeros(40)) == (0, -0.1, 0.1)
    assert labels_to_settle(design, rows, np.zeros(40)) == 10


@pytest.mark.parametrize(
    ("counts", "verdict"),
    [((35, 10, 5), "better"), ((10, 35, 5), "worse"), ((25, 20, 5), "unclear"),
     ((1, 0, 0), "unclear"), ((3, 0, 0), "unclear"), ((0, 0, 50), "unclear")],
)  # fmt: skip
def test_verdicts(counts, verdict):
    change = estimate_change(one_stratum(500, 1000), *labelled(*counts))
    assert change.verdict == verdict
    assert -0.5 <= change.low <= change.estimate <= change.high <= 0.5


@pytest.mark.parametrize("labels", [10, 50])
def test_exact_coverage_over_all_proportions(labels):
    design = one_stratum(1000, 1000)
    counts = np.array(
        [(up, down, labels - up - down) for up in range(labels + 1) for down in range(labels + 1)]
    )
    counts = counts[counts[:, 2] >= 0]
    _, low, high = np.array([estimate_change(design, *labelled(*own)) for own in counts]).T
    for up in (0, 10, 50, 100, 200, 350, 500, 650, 800, 950, 990):
        for down in (d for d in (0, 10, 50, 200, 500) if up + d <= 1000):
            chances = stats.multivariate_hypergeom.pmf(counts, [up, down, 1000 - up - down], labels)
            truth = (up - down) / 1000
            assert chances[(low <= truth) & (truth <= high)].sum() >= 0.93, (up, down)


@pytest.mark.parametrize("masks", [8, 60])
def test_frames_that_change_much_do_not_bias_the_estimate(masks):
    changed = np.linspace(0.01, 0.6, 100)
    design, gains = frame_design(changed), changed * (0.8 - 2.5 * changed)
    draws = (design.order(seed)[:masks] for seed in range(300))
    estimate, low, high = np.array([estimate_change(design, r, gains[r]) for r in draws]).T
    assert estimate.mean() == pytest.approx(gains.mean(), abs=0.25 * estimate.std())
    assert ((low <= gains.mean()) & (gains.mean() <= high)).mean() >= 0.93


def test_further_labels_follow_the_textbook_sample_size():
    rows, gains = labelled(220, 200, 80)
    unlimited = (stats.norm.ppf([0.975, 0.8]).sum() * gains.std() / gains.mean()) ** 2
    expected = unlimited / (1 + unlimited / 5000) - 500
    assert labels_to_settle(one_stratum(5000, 9000), rows, gains) == pytest.approx(expected, 0.02)
    assert labels_to_settle(one_stratum(500, 900), *labelled(20, 20, 10)) == 450
