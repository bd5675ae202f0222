import numpy as np
import pytest
from scipy.optimize import isotonic_regression, minimize

from fieldfit._core.errors import InputError
from fieldfit._priors import read_prior


def prior_of(column, values, tolerance=0.0):
    classes = [f"c{index}" for index in range(len(values))]
    said = {name: {column: value} for name, value in zip(classes, values, strict=True)}
    return read_prior(said, classes, tolerance)


@pytest.mark.parametrize("tolerance", [0, 0.001, 0.1, 2])
@pytest.mark.parametrize(
    "shares",
    [["33%"] * 3, ["17%"] * 6, ["3%"] * 31, [0.666, 0.166, 0.166], [0.999, 0.001, 0], [1 / 7] * 7],
)
def test_rounding_never_makes_a_sensible_prior_infeasible(shares, tolerance):
    prior = prior_of("share", shares, tolerance)
    for n in [*range(1, 40), 2817]:
        low, high = prior.count_bounds(n)
        assert low.sum() <= n <= high.sum()
        assert (n * prior.lower - 1 < low).all()
        assert (low <= high).all()
        assert (high < n * prior.upper + 1).all()


def test_exact_counts_are_met_exactly():
    for counts in np.random.default_rng(0).integers(0, 100_000, (20, 9)):
        low, high = prior_of("count", counts).count_bounds(counts.sum())
        assert low.tolist() == high.tolist() == counts.tolist()


def test_bounds_are_strict_where_whole_numbers_allow_it():
    low, high = read_prior({"a": 0.25}, ["a", "b"]).count_bounds(100)
    assert (low[0], high[0]) == (23, 27)


def test_no_samples():
    with pytest.raises(InputError, match="no samples"):
        prior_of("share", [0.5, 0.5]).check(0)


@pytest.mark.parametrize(
    ("said", "seen", "nearest"),
    [
        ({"a": {"max": 0.5}}, [0.2, 0.5, 0.3], [0.2, 0.5, 0.3]),
        ({"a": {"max": 0.4}}, [0.7, 0.2, 0.1], [0.4, 0.4, 0.2]),
        ({"a": {"max": 0}}, [1, 0, 0], [0, 0.5, 0.5]),
        ({"c": {"min": 0.2}}, [0.75, 0.25, 0], [0.6, 0.2, 0.2]),
        ({"a": {"at_least": "b"}}, [0, 0.9, 0.1], [0.45, 0.45, 0.1]),
    ],
)
def test_nearest_shares_by_hand(said, seen, nearest):
    found = read_prior(said, ["a", "b", "c"]).nearest_shares(np.array(seen))
    assert found == pytest.approx(nearest, abs=1e-4)


def test_nearest_shares_under_ranks_are_the_isotonic_regression():
    seen = np.random.default_rng(0).dirichlet(np.full(19, 0.3))
    found = prior_of("rank", range(1, 20)).nearest_shares(seen)
    assert found == pytest.approx(isotonic_regression(seen, increasing=False).x, rel=2e-3, abs=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_nearest_shares_match_a_general_optimiser(seed):
    said = {
        "a": {"rank": 1, "max": 0.25},
        "b": {"rank": 1},
        "c": {"rank": 2, "min": 0.15},
        "d": {"rank": 2},
    }
    prior = read_prior(said, list("abcde"))
    seen = np.random.default_rng(seed).dirichlet(np.ones(5))
    expected = minimize(
        lambda shares: -seen @ np.log(shares),
        np.full(5, 0.2),
        bounds=list(zip(prior.lower + 1e-9, prior.upper, strict=True)),
        constraints=[
            {"type": "eq", "fun": lambda shares: shares.sum() - 1},
            {"type": "ineq", "fun": lambda shares: (shares[:2, None] - shares[2:4]).ravel()},
        ],
        tol=1e-12,
    ).x
    assert prior.nearest_shares(seen) == pytest.approx(expected, abs=2e-4)
