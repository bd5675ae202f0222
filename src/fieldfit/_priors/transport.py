"""The best labels under bounds on the counts: a min-cost flow, by successive shortest paths.

The graph has a node for each class, and its arc from a to b is the cheapest relabelling of a
sample from a to b. One more node, the pool, hands out the counts that the bounds leave open.
Every sample always has its best label at the current prices, so the first labels that meet the
bounds are optimal (Ahuja, Magnanti and Orlin, Network Flows, chapter 9).
"""

from itertools import pairwise

import numpy as np

RESOLUTION = 2.0**-40


def on_grid(values: np.ndarray) -> np.ndarray:
    """Round so that sums are exact in floating point, and equal costs compare as equal."""
    return np.round(values / RESOLUTION) * RESOLUTION


def transport(
    scores: np.ndarray, low: np.ndarray, high: np.ndarray, prices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Optimal labels for `scores` on the grid, and the prices that prove it, from any `prices`."""
    flow = _Flow(scores, low, high, on_grid(prices))
    while (surplus := flow.surplus()).any():
        path = flow.cheapest_path(surplus)
        flow.push(path, min(surplus[path[0]], -surplus[path[-1]]))
    return flow.labels, flow.prices[:-1] - flow.prices[-1]


class _Flow:
    def __init__(
        self, scores: np.ndarray, low: np.ndarray, high: np.ndarray, prices: np.ndarray
    ) -> None:
        self.scores, self.low, self.high = scores, low, high
        self.pool = len(prices)
        self.prices = np.append(prices, 0.0)
        self.labels = (scores + prices).argmax(axis=1)
        self.counts = np.bincount(self.labels, minlength=self.pool)
        # A class that is paid to take samples is at its floor, and one that is charged at its cap.
        self.quotas = np.select([prices > 0, prices < 0], [low, high], self.counts.clip(low, high))
        self.costs = np.full((self.pool + 1, self.pool + 1), np.inf)
        for label in range(self.pool):
            self.costs[label, :-1] = self._losses(np.flatnonzero(self.labels == label), label)

    def surplus(self) -> np.ndarray:
        return np.append(self.counts - self.quotas, self.quotas.sum() - len(self.labels))

    def cheapest_path(self, surplus: np.ndarray) -> list[int]:
        """The way from a node with too many to the nearest with too few, made free by repricing."""
        self.costs[:-1, -1] = np.where(self.quotas < self.high, 0, np.inf)
        self.costs[-1, :-1] = np.where(self.quotas > self.low, 0, np.inf)
        distances = np.where(surplus > 0, 0, np.inf)
        previous = np.full(len(surplus), -1)
        short = np.flatnonzero(surplus < 0)
        frontier = np.flatnonzero(surplus > 0)
        while len(frontier):  # Bellman-Ford, which suits whole-array steps better than Dijkstra
            onward = self.costs[frontier] + (distances + self.prices)[frontier, None] - self.prices
            best = onward.min(axis=0)
            nearer = np.flatnonzero(best < distances)
            previous[nearer] = frontier[onward[:, nearer].argmin(axis=0)]
            distances[nearer] = best[nearer]
            frontier = nearer[distances[nearer] < distances[short].min()]
        path = [int(short[distances[short].argmin()])]
        self.prices += np.minimum(distances, distances[path[0]])
        self.prices -= self.prices[-1]
        while previous[path[-1]] >= 0:
            path.append(int(previous[path[-1]]))
        return path[::-1]

    def push(self, path: list[int], amount: int) -> None:
        """Move up to `amount` samples along the path: all at once where they tie."""
        moves = []
        for source, target in pairwise(path):
            if target == self.pool:
                amount = min(amount, self.high[source] - self.quotas[source])
            elif source == self.pool:
                amount = min(amount, self.quotas[target] - self.low[target])
            else:
                members = np.flatnonzero(self.labels == source)
                losses = self.scores[members, source] - self.scores[members, target]
                cheapest = members[losses == self.costs[source, target]]
                amount = min(amount, len(cheapest))
                moves.append((source, target, cheapest))
        for source, target in pairwise(path):
            if target == self.pool:
                self.quotas[source] += amount
            elif source == self.pool:
                self.quotas[target] -= amount
        for source, target, cheapest in moves:
            self._relabel(cheapest[:amount], source, target)

    def _relabel(self, samples: np.ndarray, source: int, target: int) -> None:
        self.labels[samples] = target
        self.counts[source] -= len(samples)
        self.counts[target] += len(samples)
        self.costs[target, :-1] = np.minimum(self.costs[target, :-1], self._losses(samples, target))
        # Only the arcs that these samples were the cheapest on can have changed.
        stale = np.flatnonzero(self._losses(samples, source) == self.costs[source, :-1])
        members = np.flatnonzero(self.labels == source)[:, None]
        losses = self.scores[members, source] - self.scores[members, stale]
        self.costs[source, stale] = [column.min(initial=np.inf) for column in losses.T]

    def _losses(self, samples: np.ndarray, label: int) -> np.ndarray:
        """For each class, the least score lost by moving one of `samples` there from `label`."""
        rows = self.scores[samples]
        return (rows[:, [label]] - rows).min(axis=0, initial=np.inf)
