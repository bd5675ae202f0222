"""Which images a person should label, to tell the adapted model from the source model.

Where both give one answer, they are right or wrong together, and a label says nothing about the
change. So every changed image comes before any other, in one random order of which `to-check.csv`
is the start. Any longer start of it is a random sample too.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from pandas import DataFrame

IMAGES, FRAMES = 50, 8
UNCHANGED = -1  # in place of a stratum
_MOST_STRATA = 3
_DECIMALS = 6  # as in predictions.csv, from which `check` draws the order again


@dataclass(frozen=True)
class Design:
    """For each image: how much of it changed, from 0 to 1, and its stratum."""

    changed: np.ndarray
    strata: np.ndarray

    def order(self, seed: int) -> np.ndarray:
        """Strata take turns. Within one, the next image is drawn in proportion to `changed`."""
        waits = -np.log(_uniform(seed, len(self.changed)))
        waits /= np.where(self.changed > 0, self.changed, 1)
        turns = np.empty(len(waits))
        for stratum in range(UNCHANGED, self.strata.max() + 1):
            members = np.flatnonzero(self.strata == stratum)
            ranks = np.arange(len(members))
            turns[members[waits[members].argsort(kind="stable")]] = (ranks + 0.5) / len(members)
        return np.lexsort((waits, turns, self.strata == UNCHANGED))


def image_design(changed: np.ndarray, confidence: np.ndarray) -> Design:
    """Strata of equal size by confidence, since a confident change is more often a repair."""
    members = np.flatnonzero(changed)
    members = members[confidence[members].argsort(kind="stable")]
    strata = np.full(len(changed), UNCHANGED)
    count = _MOST_STRATA if len(members) > IMAGES else 1
    strata[members] = np.arange(len(members)) * count // max(len(members), 1)
    return Design(changed.astype(float), strata)


def frame_design(changed: np.ndarray) -> Design:
    return Design(changed, np.where(changed > 0, 0, UNCHANGED))


def design_of(table: DataFrame) -> tuple[DataFrame, Design]:
    """The predictions by path, so that sorting their file changes nothing, and their design."""
    paths = [str(path).encode(errors="backslashreplace").decode().strip() for path in table["path"]]
    table = table.assign(path=paths).sort_values("path", kind="stable", ignore_index=True)
    if "changed" in table:
        return table, frame_design(table["changed"].to_numpy(float).round(_DECIMALS))
    changed = (table["label"] != table["source_label"]).to_numpy(bool)
    return table, image_design(changed, table["confidence"].to_numpy(float).round(_DECIMALS))


def draw_check_sample(table: DataFrame, seed: int) -> tuple[DataFrame, dict[str, Any]]:
    """The rows of to-check.csv, and the record of the draw for run.json."""
    table, design = design_of(table)
    drawn = design.order(seed)[: FRAMES if "changed" in table else IMAGES]
    paths = table["path"].iloc[shuffled(drawn, seed)].tolist()
    strata = [
        {
            "changed": stratum != UNCHANGED,
            "images": int((design.strata == stratum).sum()),
            "drawn": int((design.strata[drawn] == stratum).sum()),
            "weight": float(design.changed[design.strata == stratum].sum() / len(table)),
        }
        for stratum in np.unique(design.strata).tolist()
    ]
    record = {"seed": int(seed), "strata": strata, "paths": paths}
    return DataFrame({"path": paths, "label": ""}), record


def shuffled(rows: np.ndarray, seed: int) -> np.ndarray:
    """A row's place in the file must not show its stratum."""
    return rows[_uniform(seed + 1, len(rows)).argsort(kind="stable")]


def _uniform(seed: int, count: int) -> np.ndarray:
    # NumPy promises the same raw bits in every version, which it does not for a Generator's draws.
    bits = np.random.PCG64(int(seed) % 2**64).random_raw(count)
    return ((bits >> np.uint64(12)) + 0.5) / 2**52
