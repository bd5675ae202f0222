"""From what the rows say to a Prior, or to a message that names the rows that clash."""

from collections.abc import Iterable
from graphlib import CycleError
from itertools import pairwise

import numpy as np

from fieldfit._core.errors import InputError, listed
from fieldfit._priors.ordering import Ordering, Step
from fieldfit._priors.prior import Prior
from fieldfit._priors.statements import Statement

Statements = dict[int, Statement]
NOISE = 1e-12  # of sums in floating point


def resolve(said: Statements, classes: tuple[str, ...], tolerance: float, source: str) -> Prior:
    least, most = np.zeros(len(classes)), np.ones(len(classes))
    for index, row in said.items():
        least[index], most[index] = row.min or 0.0, 1.0 if row.max is None else row.max
    shares = _undo_rounding(_shares(said, classes, source), least, most, tolerance)
    lower = np.fmax(least, shares * (1 - tolerance))  # fmax passes over NaN, an unknown share
    upper = np.fmin(most, shares * (1 + tolerance))
    ordering = _ordering(said, len(classes), source)
    _check_feasible(said, lower, upper, ordering, source)
    return Prior(classes, np.minimum(lower, upper), upper, ordering)


def _rows(said: Statements, indices: Iterable[int]) -> str:
    chosen = set(indices)
    return listed(row.label for index, row in said.items() if index in chosen)


def _shares(said: Statements, classes: tuple[str, ...], source: str) -> np.ndarray:
    shares, counts = np.full((2, len(classes)), np.nan)
    for index, row in said.items():
        shares[index], counts[index] = np.array([row.share, row.count], dtype=float)
    if np.isnan(counts).all():
        return shares
    if missing := [classes[index] for index in np.flatnonzero(np.isnan(counts))]:
        raise InputError(
            f"{source} has no count for {listed(missing)}. Counts become shares only if every "
            "class has one: add them (0 for an absent class), or use the 'share' column."
        )
    if not counts.any():
        raise InputError(f"{source}: every count is 0. Give the counts of an earlier period.")
    counted = counts / counts.sum()
    if disputed := np.flatnonzero(abs(shares - counted) > 0.01).tolist():
        raise InputError(
            f"{source}: share and count disagree in {_rows(said, disputed)}. Keep one of the two "
            "columns."
        )
    return counted


def _undo_rounding(
    shares: np.ndarray, least: np.ndarray, most: np.ndarray, tolerance: float
) -> np.ndarray:
    """Scale shares such as 33%, 33%, 33% to fit, where only their rounding keeps them from it."""
    known = shares[~np.isnan(shares)]
    total = known.sum()
    room = 1 - most[np.isnan(shares)].sum(), 1 - least[np.isnan(shares)].sum()
    if not total or (total * (1 + tolerance) >= room[0] and total * (1 - tolerance) <= room[1]):
        return shares
    decimals = next((d for d in range(2, 9) if abs(known - known.round(d)).max() < NOISE), 9)
    rounding = max(0.01, np.count_nonzero(known) * 0.5 * 10.0**-decimals)
    fitting = np.clip(total, *room)
    return (
        shares * fitting / total
        if fitting > 0 and abs(fitting - total) <= rounding + NOISE
        else shares
    )


def _ordering(said: Statements, class_count: int, source: str) -> Ordering:
    tiers: dict[float, list[int]] = {}
    steps: list[Step] = []
    for index, row in sorted(said.items()):
        if row.rank is not None:
            tiers.setdefault(row.rank, []).append(index)
        if row.at_least is not None:
            steps.append(((index,), (row.at_least,)))
    steps += pairwise(tuple(tiers[rank]) for rank in sorted(tiers))
    try:
        return Ordering(class_count, steps)
    except CycleError as error:
        raise InputError(
            f"{source}: the order runs in a circle through {_rows(said, error.args[1])}. Remove "
            "one of these orders. To make classes equally common, give them the same share."
        ) from error


def _check_feasible(
    said: Statements, lower: np.ndarray, upper: np.ndarray, ordering: Ordering, source: str
) -> None:
    least, most = ordering.tighten(lower, upper)
    if (lower > upper + NOISE).any():
        clash = lower > upper + NOISE
        cause, way_out = "the lowest share is above the highest", "Correct one of the values"
    elif (least > most + NOISE).any():
        worst = np.argmax(least - most)
        clash = (least >= least[worst]) & (most <= most[worst])
        cause, way_out = "the order goes against the shares", "Change the order or the shares"
    elif least.sum() > 1 + NOISE:
        clash = least > 0
        cause = f"the shares add up to at least {100 * least.sum():.6g}%"
        way_out = "Lower some of them, so that 100% is enough"
    elif most.sum() < 1 - NOISE:
        clash = most < 1
        cause = f"the shares of all classes add up to at most {100 * most.sum():.6g}%"
        way_out = "Raise some of them, or leave a class out to take the rest"
    else:
        return
    rows = _rows(said, np.flatnonzero(clash).tolist())
    raise InputError(f"{source} cannot be met: {cause}, in {rows}. {way_out}.")
