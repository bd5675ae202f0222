"""The best class counts under an order, from a small relaxation of the whole 0-1 programme.

Start from labels that are each sample's best at some prices. Any other labelling is a set of
moves, each with a cost of 0 or more. The cheapest moves between each pair of classes are listed
one by one; the others are lumped together at a cost that is too low, if anything. The optimum
therefore bounds the true one. Only the counts are integers, since whole counts have whole flows.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fieldfit._core.ordering import Ordering

COST_SCALE = 1e4  # lifts the costs clear of the solver's absolute tolerances
NODE_LIMIT = 300  # a limit on work and not on time, so that results repeat
LAST_RESORT = 4.0  # dearer than any one move
LUMPED = -1


@dataclass(frozen=True)
class Moves:
    sample: np.ndarray  # LUMPED for the rest of a pair's moves
    source: np.ndarray
    target: np.ndarray
    cost: np.ndarray
    unlisted_cost: float  # no move that is left out costs less; infinite if there is none

    def real(self) -> "Moves":
        """Only moves that can be made at their cost, with the others as a last resort."""
        kept = self.sample != LUMPED
        columns = (self.sample[kept], self.source[kept], self.target[kept], self.cost[kept])
        return Moves(*columns, unlisted_cost=LAST_RESORT)


def cheapest_moves(values: np.ndarray, labels: np.ndarray, depth: int, most: int) -> Moves:
    """Up to `depth` moves and a lump for each pair of classes, and `most` in all."""
    columns = []
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        others = np.delete(np.arange(values.shape[1]), label)
        costs = values[members, label, None] - values[members[:, None], others]
        order = np.argsort(costs, axis=0, kind="stable")[: depth + 1]
        samples = members[order]
        samples[depth:] = LUMPED
        cheapest = np.take_along_axis(costs, order, axis=0)
        places = np.arange(len(order))[:, None]
        columns.append(np.broadcast_arrays(samples, label, others, cheapest, places))
    sample, source, target, cost, place = (
        np.concatenate(column, axis=None) for column in zip(*columns, strict=True)
    )
    order = np.lexsort((place, cost.round(9)))  # among ties, every pair's first move comes first
    kept, unlisted_cost = order[:most], cost[order[most:]].min(initial=np.inf)
    return Moves(sample[kept], source[kept], target[kept], cost[kept], unlisted_cost)


def best_counts(
    moves: Moves,
    counts: np.ndarray,
    prices: np.ndarray,
    bounds: tuple[np.ndarray, np.ndarray],
    ordering: Ordering,
) -> tuple[np.ndarray | None, float]:
    """Counts that meet the prior, if found, and the least score that any such labels lose."""
    from scipy import sparse
    from scipy.optimize import Bounds, LinearConstraint, milp

    classes, nodes, listed = len(counts), ordering.node_count, len(moves.cost)
    single = moves.sample != LUMPED

    def membership(groups: np.ndarray, size: int) -> "sparse.csr_array":
        return sparse.csr_array((np.ones(listed), (groups, np.arange(listed))), (size, listed))

    leaving, arriving = membership(moves.source, classes), membership(moves.target, classes)
    samples, sample_of_move, uses = np.unique(moves.sample, return_inverse=True, return_counts=True)
    rivals = membership(sample_of_move, len(samples))[(uses > 1) & (samples != LUMPED)]
    each, change = sparse.eye_array(classes), sparse.eye_array(classes, nodes)
    base = np.r_[counts, ordering.least(counts)[classes:]]
    # The variables: each node's change of count, the listed moves, and unlisted arrivals.
    rules: list[tuple[list[Any], np.ndarray, Any]] = [
        # Counts follow the moves. The slack is unlisted departures, paid for where they arrive.
        ([change, leaving - arriving, -each], np.full(classes, -np.inf), 0),
        ([sparse.coo_array(np.ones((1, classes))) @ change, None, None], np.zeros(1), 0),
        # A class gives no more than it has, and a sample moves once.
        ([None, leaving, None], np.zeros(classes), counts),
        ([None, rivals, None], np.zeros(rivals.shape[0]), 1),
        ([ordering.incidence(), None, None], -(ordering.incidence() @ base), np.inf),
    ]
    unlisted = np.isfinite(moves.unlisted_cost)
    costs = np.r_[
        np.pad(prices, (0, nodes - classes)),
        moves.cost,
        np.full(classes, moves.unlisted_cost if unlisted else 0),
    ]
    result = milp(
        COST_SCALE * costs,
        integrality=np.arange(len(costs)) < nodes,
        bounds=Bounds(
            np.r_[ordering.least(bounds[0]) - base, np.zeros(listed + classes)],
            np.r_[
                ordering.most(bounds[1]) - base,
                np.where(single, 1, counts[moves.source]),
                bounds[1] * unlisted,
            ],
        ),
        constraints=LinearConstraint(
            sparse.block_array([blocks for blocks, _, _ in rules]),
            np.concatenate([least for _, least, _ in rules]),
            np.concatenate([np.broadcast_to(most, len(least)) for _, least, most in rules]),
        ),
        options={"mip_rel_gap": 0.0, "node_limit": NODE_LIMIT},
    )
    if result.x is None:
        return None, -np.inf
    return counts + result.x[:classes].round().astype(np.int64), result.mip_dual_bound / COST_SCALE
