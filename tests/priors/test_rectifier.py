import itertools

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import LinearConstraint, linear_sum_assignment, milp
from scipy.special import softmax

from fieldfit._core.errors import InputError
from fieldfit._priors import read_prior, rectifier, rectify_labels

KINDS = {
    "soft": lambda logits: softmax(logits, axis=1),
    "flat": lambda logits: softmax(logits / 20, axis=1),
    "saturated": lambda logits: softmax(30 * logits, axis=1).astype(np.float32).astype(float),
    "rounded": lambda logits: softmax(logits, axis=1).round(1),
    "one-hot": lambda logits: 1.0 * (logits == logits.max(axis=1, keepdims=True)),
    "equal": np.ones_like,
}


def draw_scores(rng, n, classes, kind):
    return KINDS[kind](2 * rng.normal(size=(n, classes)) + rng.normal(size=classes))


def draw_prior(rng, classes, ranked=True):
    """A random mixture of bounds and tied ranks, all true of some hidden shares."""
    shares = rng.dirichlet(np.full(classes, 2.0))
    ranks = 1 + np.argsort(np.argsort(-shares)) // rng.integers(1, 3)
    said = {}
    for index, share in enumerate(shares):
        options = [{}, {"share": share}, {"min": 0.9 * share}, {"max": min(1, 1.1 * share)}]
        said[str(index)] = options[rng.integers(4)] | {"rank": ranks[index] if ranked else 1}
    return read_prior(said, list(said), tolerance=rng.choice([0, 0.3]))


def meets(prior, labellings):
    counts = (labellings[..., None] == np.arange(len(prior.classes))).sum(axis=-2)
    low, high = prior.count_bounds(labellings.shape[-1])
    met = ((low <= counts) & (counts <= high)).all(axis=-1)
    for commoner, rarer in prior.orders:
        met &= counts[..., commoner] >= counts[..., rarer]
    return met


def total(scores, labellings):
    return scores[np.arange(len(scores)), labellings].sum(axis=-1)


def every_labelling(n, classes):
    return np.array(list(itertools.product(range(classes), repeat=n)))


def whole_programme(scores, prior):
    n, classes = scores.shape
    counts = sparse.kron(np.ones((1, n)), sparse.eye(classes), format="csr")
    rules = [
        LinearConstraint(sparse.kron(sparse.eye(n), np.ones((1, classes))), 1, 1),
        LinearConstraint(counts, *prior.count_bounds(n)),
        *(LinearConstraint(counts[[j]] - counts[[k]], lb=0) for j, k in prior.orders),
    ]
    options = {"mip_rel_gap": 0}
    return -milp(-scores.ravel(), integrality=1, constraints=rules, options=options).fun


@pytest.mark.parametrize("kind", KINDS)
def test_small_cases_match_brute_force(kind):
    rng = np.random.default_rng(0)
    for case in range(24):
        n, classes = rng.integers(1, 8), rng.integers(2, 5)
        scores, prior = draw_scores(rng, n, classes, kind), draw_prior(rng, classes, case % 2)
        labellings = every_labelling(n, classes)
        best = total(scores, labellings[meets(prior, labellings)]).max()
        result = rectify_labels(scores, prior)
        assert meets(prior, result.labels)
        assert total(scores, result.labels) == pytest.approx(best, abs=1e-7)
        assert result.gap == 0.0


@pytest.mark.parametrize("ranked", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_larger_cases_match_the_whole_programme(kind, ranked):
    rng = np.random.default_rng(1)
    scores, prior = draw_scores(rng, 150, 7, kind), draw_prior(rng, 7, ranked)
    result = rectify_labels(scores, prior)
    assert meets(prior, result.labels)
    assert total(scores, result.labels) == pytest.approx(whole_programme(scores, prior), abs=1e-5)
    assert result.gap == 0.0


@pytest.mark.parametrize("rounds", [(), ((1, 1),)])
def test_a_search_cut_short_meets_the_prior_and_reports_a_true_gap(monkeypatch, rounds):
    monkeypatch.setattr(rectifier, "ROUNDS", rounds)
    rng, gaps = np.random.default_rng(2), []
    for _ in range(8):
        scores, prior = 5 * draw_scores(rng, 40, 6, "soft"), draw_prior(rng, 6)
        result = rectify_labels(scores, prior)
        assert meets(prior, result.labels)
        assert total(scores, result.labels) + result.gap >= whole_programme(scores, prior) - 1e-6
        gaps.append(result.gap)
    assert max(gaps) > 0


@pytest.mark.parametrize("kind", KINDS)
def test_exact_counts_match_the_hungarian_method(kind):
    rng = np.random.default_rng(3)
    scores, seats = draw_scores(rng, 500, 31, kind), rng.integers(30, size=500)
    said = {str(index): {"count": (seats == index).sum()} for index in range(31)}
    labels = rectify_labels(scores, read_prior(said, list(said), 0)).labels
    _, chosen = linear_sum_assignment(scores[:, seats], maximize=True)
    assert sorted(labels) == sorted(seats)
    assert total(scores, labels) == pytest.approx(total(scores, seats[chosen]), abs=1e-8)


def test_many_samples_of_two_classes_match_sorting():
    scores = draw_scores(np.random.default_rng(4), 50_000, 2, "soft")
    labels = rectify_labels(scores, read_prior({"b": 0.03}, ["a", "b"], 0)).labels
    assert set(np.flatnonzero(labels)) == set(np.argsort(-scores[:, 1])[:1500])


def test_among_equal_answers_the_fewest_labels_change():
    scores = np.array([[0.5, 0.5, 0]] * 10)
    prior = read_prior({"b": {"min": 0.2}}, list("abc"))
    assert np.bincount(rectify_labels(scores, prior).labels).tolist() == [8, 2]


def test_the_second_pass_follows_the_nearest_unchanged_neighbour():
    # Sample 2 is the cheapest to move, but looks like sample 0; sample 1 is like no other.
    scores = np.array([[0.9, 0.1], [0.6, 0.4], [0.55, 0.45], [0.1, 0.9]])
    features = np.array([[9, 0, 0], [0, 1, 0], [1, 0.1, 0.5], [0, 0, 1]])
    prior = read_prior({"a": 0.5}, ["a", "b"], 0)
    assert rectify_labels(scores, prior).labels.tolist() == [0, 0, 1, 1]
    assert rectify_labels(scores, prior, features).labels.tolist() == [0, 1, 0, 1]


def test_the_second_pass_is_within_its_gap_of_brute_force():
    rng, labellings, proved = np.random.default_rng(5), every_labelling(7, 3), 0
    for case in range(40):
        scores, prior = draw_scores(rng, 7, 3, "soft"), draw_prior(rng, 3, case % 2)
        features = rng.normal(size=(7, 4))
        changed = rectify_labels(scores, prior).labels != scores.argmax(axis=1)
        cosines = features @ features.T / np.linalg.norm(features, axis=1)
        leaders = np.where(changed, np.where(changed, -np.inf, cosines).argmax(axis=1), range(7))
        allowed = meets(prior, labellings) & (labellings == labellings[:, leaders]).all(axis=1)
        result = rectify_labels(scores, prior, features)
        assert meets(prior, result.labels)
        if allowed.any():
            best = total(scores, labellings[allowed]).max()
            assert total(scores, result.labels) + result.gap >= best - 1e-7
            proved += changed.any() and abs(total(scores, result.labels) - best) < 1e-7
    assert proved >= 15


def test_the_prior_outranks_ties_that_would_break_it():
    scores = np.array([[0.9, 0.1], [0.6, 0.4]])
    labels = rectify_labels(scores, read_prior({"a": 0.5}, ["a", "b"], 0), np.ones((2, 3))).labels
    assert sorted(labels) == [0, 1]


@pytest.mark.parametrize("scores", [np.ones((3, 3)), np.array([[0.5, np.nan]]), np.ones((0, 2))])
def test_bad_scores(scores):
    with pytest.raises(InputError, match=r"scores|samples"):
        rectify_labels(scores, read_prior({"a": 0.5}, ["a", "b"]))
