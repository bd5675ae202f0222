"""Which classes are at least as common as which, as a graph without cycles."""

from collections.abc import Iterator, Sequence
from graphlib import TopologicalSorter
from itertools import product
from typing import Any

import numpy as np

Relation = tuple[tuple[int, ...], tuple[int, ...]]  # each of these is at least each of those


class Ordering:
    """Edges `above[e] >= below[e]` between nodes, of which the first are the classes.

    A step between two groups goes through an extra node, a level that lies between them, so
    that tied ranks cost the sum of the groups' sizes and not their product.
    Raises `graphlib.CycleError` where the steps run in a circle.
    """

    def __init__(self, class_count: int, steps: Sequence[Relation] = ()) -> None:
        self.class_count = self.node_count = class_count
        self.steps = sorted(set(steps))
        edges: list[tuple[int, int]] = []
        for commoner, rarer in self.steps:
            if len(commoner) == 1 or len(rarer) == 1:
                edges += product(commoner, rarer)
            else:
                level = [self.node_count]
                edges += [*product(commoner, level), *product(level, rarer)]
                self.node_count += 1

        sorter: TopologicalSorter[int] = TopologicalSorter()
        for above, below in edges:
            sorter.add(above, below)
        height = {node: place for place, node in enumerate(sorter.static_order())}
        self.edges = sorted(set(edges), key=lambda edge: (height[edge[0]], edge))
        self.above, self.below = np.array(self.edges, dtype=np.int64).reshape(-1, 2).T

    def __bool__(self) -> bool:
        return bool(self.edges)

    def pairs(self) -> Iterator[tuple[int, int]]:
        for commoner, rarer in self.steps:
            yield from product(commoner, rarer)

    def least(self, lower: np.ndarray) -> np.ndarray:
        """The smallest value of every node that keeps the order and these lower bounds."""
        values = np.pad(lower, (0, self.node_count - self.class_count))
        for above, below in self.edges:
            values[above] = max(values[above], values[below])
        return values

    def most(self, upper: np.ndarray) -> np.ndarray:
        """The largest value of every node that keeps the order and these upper bounds."""
        values = np.pad(upper, (0, self.node_count - self.class_count), constant_values=upper.max())
        for above, below in reversed(self.edges):
            values[below] = min(values[below], values[above])
        return values

    def tighten(self, lower: np.ndarray, upper: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The classes' bounds, with all that the order adds to them."""
        return self.least(lower)[: self.class_count], self.most(upper)[: self.class_count]

    def holds(self, values: np.ndarray) -> bool:
        return bool((self.least(values)[: self.class_count] == values).all())

    def incidence(self) -> Any:
        """The sparse matrix whose product with the nodes' values must not be negative."""
        from scipy import sparse

        nodes = sparse.eye_array(self.node_count, format="csr")
        return nodes[self.above] - nodes[self.below]
