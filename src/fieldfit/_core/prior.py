"""A resolved prior: bounds on each class's share, and an order among classes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fieldfit._core.errors import InputError, RunError
from fieldfit._core.ordering import Ordering

FORMAT_VERSION = 1
UNSEEN = 1e-12  # stands in for a share of 0, so that unseen classes split what is left evenly
PARTS = 1e6  # the linear programme counts in millionths, well clear of the solver's tolerance


@dataclass(frozen=True, eq=False)
class Prior:
    """Made by `read_prior`, which has shown that some shares meet it."""

    classes: tuple[str, ...]
    lower: np.ndarray
    upper: np.ndarray
    ordering: Ordering

    @property
    def orders(self) -> list[tuple[int, int]]:
        """Pairs (j, k): j is at least as common as k. The solvers use the smaller `ordering`."""
        return list(self.ordering.pairs())

    def check(self, n: int) -> None:
        """Raise InputError unless `n` samples can meet the prior."""
        self.count_bounds(n)

    def count_bounds(self, n: int) -> tuple[np.ndarray, np.ndarray]:
        """The fewest and the most of `n` samples that each class may take.

        Bounds are kept strictly where whole numbers allow it. Otherwise they give way by less
        than one sample, which always suffices: rounding outwards keeps both order and total.
        """
        if n < 1:
            raise InputError("There are no samples to apply the prior to. Give at least one.")
        lower, upper = self.ordering.tighten(self.lower, self.upper)
        least, most = np.round(n * lower, 6), np.round(n * upper, 6)  # 100 * 0.07 is not 7
        between_integers = np.ceil(least) > np.floor(most)
        strict_least = np.where(between_integers, np.floor(least), np.ceil(least))
        strict_most = np.where(between_integers, np.ceil(most), np.floor(most))
        for bounds in (
            (strict_least, strict_most),
            (np.floor(least), strict_most),
            (strict_least, np.ceil(most)),
            (np.floor(least), np.ceil(most)),
        ):
            low, high = self.ordering.tighten(*bounds)
            if (low <= high).all() and low.sum() <= n <= high.sum():
                return low.astype(np.int64), high.astype(np.int64)
        raise InputError(f"{n} samples cannot meet the prior. Widen its bounds.")

    def nearest_shares(self, shares: np.ndarray) -> np.ndarray:
        """The shares q that meet the prior with the least KL(shares ‖ q)."""
        return _nearest_shares(shares, self.lower, self.upper, self.ordering)

    def to_json(self) -> dict[str, Any]:
        """The same for every spelling of one prior, and unchanged by a trip through JSON."""
        return {
            "format_version": FORMAT_VERSION,
            "classes": list(self.classes),
            "lower": self.lower.round(12).tolist(),
            "upper": self.upper.round(12).tolist(),
            "orders": [
                {"commoner": list(commoner), "rarer": list(rarer)}
                for commoner, rarer in self.ordering.steps
            ],
        }


def _nearest_shares(
    shares: np.ndarray, lower: np.ndarray, upper: np.ndarray, ordering: Ordering
) -> np.ndarray:
    seen = np.asarray(shares, dtype=np.float64)
    seen = np.maximum(seen / (seen.sum() or 1.0), UNSEEN)
    bounded = _scale_into_bounds(seen, *ordering.tighten(lower, upper))
    if ordering.holds(bounded):
        return bounded
    return np.clip(_ordered(seen, lower, upper, ordering), lower, upper)


def _scale_into_bounds(seen: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """Without an order, the answer is `seen` times one factor, clipped. Bisect for the factor."""
    small, large = UNSEEN, 1 / UNSEEN
    for _ in range(64):
        factor = (small * large) ** 0.5
        if np.clip(factor * seen, lower, upper).sum() < 1:
            small = factor
        else:
            large = factor
    return np.clip(large * seen, lower, upper)


def _ordered(
    seen: np.ndarray, lower: np.ndarray, upper: np.ndarray, ordering: Ordering
) -> np.ndarray:
    """Replace the logarithm by straight pieces, ever shorter round the last answer."""
    from scipy import sparse
    from scipy.optimize import Bounds, LinearConstraint, milp

    classes, nodes, knots = len(seen), ordering.node_count, 17
    least, most = PARTS * ordering.least(lower), PARTS * ordering.most(upper)
    floor, ceiling = least[:classes, None], most[:classes, None]
    sum_of_pieces = sparse.kron(sparse.eye_array(classes), np.ones((1, knots + 1)))
    matrix = sparse.block_array(
        [
            [sparse.eye_array(classes, nodes), -sum_of_pieces],
            [sparse.coo_array([np.arange(nodes) < classes], dtype=float), None],
            [ordering.incidence(), None],
        ]
    )
    edges = len(ordering.edges)
    rows = LinearConstraint(
        matrix,
        np.r_[least[:classes], PARTS, np.zeros(edges)],
        np.r_[least[:classes], PARTS, np.full(edges, np.inf)],
    )
    parts = np.full(classes, PARTS**0.5)
    for reach in 8 / 3.0 ** np.arange(9):
        inner = (parts[:, None] + 0.1) * np.exp(np.linspace(-reach, reach, knots))
        grid = np.hstack([floor, np.clip(inner, floor, ceiling), ceiling])
        slopes = PARTS * seen[:, None] / ((grid[:, 1:] + grid[:, :-1]) / 2 + 0.1)
        result = milp(
            np.r_[np.zeros(nodes), -slopes.ravel()],
            constraints=rows,
            bounds=Bounds(np.r_[least, np.zeros(slopes.size)], np.r_[most, np.diff(grid).ravel()]),
        )
        if result.x is None:
            raise RunError(f"No shares were found that meet the prior: {result.message}")
        parts = result.x[:classes]
    return parts / PARTS


def distance_to_prior(counts: np.ndarray, prior: Prior) -> float:
    """The share of labels that must change class to meet the prior."""
    shares = counts / counts.sum()
    return float(np.abs(prior.nearest_shares(shares) - shares).sum() / 2)
