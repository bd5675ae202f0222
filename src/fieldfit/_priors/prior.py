"""A resolved prior: bounds on each class's share, and an order among classes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fieldfit._core.errors import InputError
from fieldfit._priors.nearest import nearest_shares
from fieldfit._priors.ordering import Ordering

FORMAT_VERSION = 1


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
        return nearest_shares(shares, self.lower, self.upper, self.ordering)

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
