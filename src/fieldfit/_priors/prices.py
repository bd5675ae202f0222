"""Class prices at which the samples' own best choices nearly meet the prior.

They minimise the dual of the assignment problem, with its maximum softened to a log-sum-exp
whose temperature falls in stages. They are only a head start: the exact solvers accept any.
"""

import numpy as np

from fieldfit._core.ordering import Ordering

COOLING = 5.0
STAGES = 16  # from a temperature of 0.1 to the scores' resolution
SCALINGS = 60
SKETCH_ROWS = 20_000
FARTHEST = 150.0  # temperatures; a cap on how bad a choice looks, which keeps exp() in range


def estimate_prices(
    scores: np.ndarray, low: np.ndarray, high: np.ndarray, ordering: Ordering
) -> tuple[np.ndarray, np.ndarray]:
    """Prices to add to `scores`, whose rows span about 1, and the fractional counts at them."""
    n, classes = scores.shape
    dual = _Dual(low, high, ordering, n)
    prices = np.zeros(classes)
    for temperature in 0.1 / COOLING ** np.arange(STAGES):
        rows, weights = _sketch(scores, prices)
        prices = dual.step(_odds(scores[rows] + prices, temperature), weights, temperature)
        odds = _odds(scores[rows] + prices, temperature)
        sure = weights / odds.sum(axis=1)
        if n - sure.sum() <= classes:
            break
    return prices, sure @ odds


def rough_prices(scores: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Prices for bounds alone by Sinkhorn's scaling: coarser, but with no SciPy to import."""
    prices = np.zeros(len(low))
    for temperature in 0.1 / COOLING ** np.arange(3):
        odds, boost = _odds(scores + prices, temperature), np.ones(len(low))
        unpriced = np.exp(np.clip(-prices / temperature, -FARTHEST, FARTHEST))
        for _ in range(SCALINGS):
            demand = (1 / (odds @ boost)) @ odds
            boost = np.clip(unpriced, low / demand, (high + 0.1) / demand)
        prices += temperature * np.log(boost)
    return prices


def _odds(values: np.ndarray, temperature: float) -> np.ndarray:
    """Of each class against the row's best."""
    shortfalls = values - values.max(axis=1, keepdims=True)
    return np.exp(np.maximum(shortfalls / temperature, -FARTHEST))


def _sketch(scores: np.ndarray, prices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weighted rows that stand for all: each close call for itself, a clear one for many."""
    n, classes = scores.shape
    if n <= SKETCH_ROWS:
        return np.arange(n), np.ones(n)
    values, everyone = scores + prices, np.arange(n)
    labels = values.argmax(axis=1)
    best = values[everyone, labels]
    values[everyone, labels] = -np.inf
    margins = best - values.max(axis=1)
    rows, weights = [], []
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        members = members[np.argsort(margins[members])]
        strata = max(100, 2 * SKETCH_ROWS // classes)
        edges = np.unique(np.geomspace(1, len(members) + 1, strata).round().astype(int)) - 1
        rows.append(members[(edges[:-1] + edges[1:]) // 2])
        weights.append(np.diff(edges))
    return np.concatenate(rows), np.concatenate(weights).astype(float)


class _Dual:
    """One multiplier, never negative, for each row of `rules @ counts >= limits`."""

    def __init__(self, low: np.ndarray, high: np.ndarray, ordering: Ordering, n: int) -> None:
        from scipy import sparse

        self.classes = len(low)
        each = sparse.eye_array(self.classes, ordering.node_count, format="csr")
        floors, caps = np.flatnonzero(low > 0), np.flatnonzero(high < n)
        self.rules = sparse.vstack([each[floors], -each[caps], ordering.incidence()], format="csr")
        self.transposed = self.rules.T.tocsr()
        self.limits = np.r_[low[floors], -high[caps], np.zeros(len(ordering.edges))]
        self.multipliers = np.zeros(len(self.limits))
        # No sample pins the levels between tied ranks, so a spring holds each near its last value.
        self.give = n / self.classes
        self.levels = np.full(ordering.node_count - self.classes, self.give)

    def step(self, odds: np.ndarray, weights: np.ndarray, temperature: float) -> np.ndarray:
        """Improve the multipliers, in steps measured in temperatures, and return the prices."""
        from scipy.optimize import Bounds, minimize

        start = self.multipliers / temperature
        pull_at_start = (self.transposed @ start)[self.classes :]

        def value_and_slope(step: np.ndarray) -> tuple[float, np.ndarray]:
            shift = self.transposed @ step
            prices, pull = shift[: self.classes], pull_at_start + shift[self.classes :]
            boost = np.exp(np.maximum(prices - prices.max(), -2 * FARTHEST))
            totals = odds @ boost
            counts = boost * ((weights / totals) @ odds)
            value = weights @ (np.log(totals) + prices.max()) - self.limits @ step
            value += pull @ (self.levels + self.give * pull / 2)
            nodes = np.concatenate([counts, self.levels + self.give * pull])
            return value, self.rules @ nodes - self.limits

        step = minimize(
            value_and_slope,
            np.zeros_like(start),
            jac=True,
            method="L-BFGS-B",
            bounds=Bounds(-start, np.inf),
            options={"gtol": 0.1, "ftol": 0.0, "maxiter": 300},  # the slope is in samples
        ).x
        self.multipliers = np.maximum(start + step, 0) * temperature
        prices: np.ndarray = self.transposed @ self.multipliers
        self.levels += self.give * prices[self.classes :] / temperature
        return prices[: self.classes]
