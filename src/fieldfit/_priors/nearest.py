"""The likeliest shares under a prior: maximise Σ p log q over the q that meet it."""

import numpy as np

from fieldfit._core.errors import RunError
from fieldfit._priors.ordering import Ordering

UNSEEN = 1e-12  # stands in for a share of 0, so that unseen classes split what is left evenly
PARTS = 1e6  # the linear programme counts in millionths, well clear of the solver's tolerance


def nearest_shares(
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
