"""Which images a person should label, to tell the adapted model from the source model.

Where both predict one class, they are right or wrong together, and a label says nothing about the
change. So every changed image comes before any other, in one random order of which `to-check.csv`
is the start. Any longer start of it is a random sample too, and `check` draws it again.
"""

import hashlib
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pandas import DataFrame

from fieldfit._core.errors import InputError
from fieldfit._core.files import check_writable, read_json, read_versioned, write_json
from fieldfit._core.sharing import shareable_names
from fieldfit._core.task import CLASSIFICATION, SEGMENTATION
from fieldfit._runs.record import RUN_FORMAT_VERSION
from fieldfit._tables import Table, read_table, write_table
from fieldfit._tables.cells import as_read_back, parse_number

IMAGES, FRAMES = 50, 8
UNCHANGED = -1  # in place of a stratum
_MOST_STRATA = 3
_DECIMALS = 6  # as in predictions.csv, from which `check` draws the order again
# How far the order was handed out. Labels cannot show that, as a person may have chosen them.
_EXTENSION = "to-check.json"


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
        for stratum in range(UNCHANGED, self.strata.max(initial=UNCHANGED) + 1):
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


class Sheet(NamedTuple):
    """How a task's sample is drawn: from which columns of predictions.csv, and how large."""

    texts: tuple[str, ...]
    share: str
    size: int
    design: Callable[[DataFrame, np.ndarray], Design]


SHEETS = {
    CLASSIFICATION: Sheet(
        ("path", "label", "source_label"),
        "confidence",
        IMAGES,
        lambda table, confidence: image_design(
            (table["label"] != table["source_label"]).to_numpy(bool), confidence
        ),
    ),
    SEGMENTATION: Sheet(
        ("path", "mask"), "changed", FRAMES, lambda _, changed: frame_design(changed)
    ),
}


def design_of(table: DataFrame, task: str, taught: Sequence[str] = ()) -> tuple[DataFrame, Design]:
    """The predictions by path, so that sorting their file changes nothing, and their design.

    An image whose label `taught` the model cannot also judge it, and is left out.
    """
    table = table.assign(path=[as_read_back(str(path)) for path in table["path"]])
    table = table[~table["path"].isin(taught)].sort_values("path", kind="stable", ignore_index=True)
    sheet = SHEETS[task]
    return table, sheet.design(table, table[sheet.share].to_numpy(float).round(_DECIMALS))


def draw_check_sample(
    table: DataFrame, task: str, seed: int, taught: Sequence[str] = ()
) -> tuple[DataFrame, dict[str, Any]]:
    """The rows of to-check.csv, and the record of the draw for run.json."""
    taught = [as_read_back(path) for path in taught]
    shown = _shown([as_read_back(str(path)) for path in table["path"]])
    table, design = design_of(table, task, taught)
    drawn = design.order(seed)[: SHEETS[task].size * bool(design.changed.any())]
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
    record = {"seed": int(seed), "strata": strata, "paths": [shown[path] for path in paths]}
    record |= {"taught": [shown[path] for path in taught]} if taught else {}
    return DataFrame({"path": paths, "label": ""}), record


def changed_among(drawn: DataFrame, table: DataFrame) -> list[str]:
    """The paths of a sample whose labels can tell the two models apart."""
    same = table["path"][table["label"] == table["source_label"]] if "label" in table else ()
    others = {as_read_back(str(path)) for path in same}
    return [path for path in drawn["path"] if path not in others]


def _shown(paths: Sequence[str]) -> dict[str, str]:
    return dict(zip(paths, shareable_names(paths), strict=True))


def shuffled(rows: np.ndarray, seed: int) -> np.ndarray:
    """A row's place in the file must not show its stratum."""
    return rows[_uniform(seed + 1, len(rows)).argsort(kind="stable")]


def _uniform(seed: int, count: int) -> np.ndarray:
    # NumPy promises the same raw bits in every version, which it does not for a Generator's draws.
    bits = np.random.PCG64(int(seed) % 2**64).random_raw(count)
    return ((bits >> np.uint64(12)) + 0.5) / 2**52


@dataclass(frozen=True)
class Sample:
    """The first `size` rows of `order` were handed out. Rows are those of `predictions`.

    It lacks the images whose labels `taught` the model.
    """

    folder: Path
    task: str
    classes: list[str]
    predictions: DataFrame
    design: Design
    seed: int
    order: np.ndarray
    size: int
    taught: list[str]
    reduces_labels: bool = False
    renumbered: bool = False
    site: Path | None = None  # the images, as far as run.json says
    to_label: Sequence[str] = ()
    pixel_range: tuple[float, float] | None = None

    def extend(self, more: int, labels: Mapping[int, str | None]) -> Path:
        """Write the sample so far, with the labels that it has, and `more` further rows.

        A label of None is a mask. It stays in its folder, so its row is not listed again.
        """
        size = min(self.size + more, int(np.count_nonzero(self.design.changed)))
        earlier, further = self.order[: self.size], self.order[self.size : size]
        rows = [*shuffled(earlier, self.seed), *shuffled(further, self.seed)]
        rows = [row for row in rows if labels.get(row, "") is not None]
        file = self.folder / f"to-check-{size}.csv"
        check_writable(file)
        if file.exists():
            raise InputError(f"{file} exists, and is never replaced. Move it away.")
        paths = self.predictions["path"].iloc[rows]
        write_table(DataFrame({"path": paths, "label": [labels.get(r, "") for r in rows]}), file)
        draw = _fingerprint(self.predictions, self.order)
        write_json(self.folder / _EXTENSION, {"draw": draw, "rows": int(size)})
        return file


def read_sample(run: Any) -> Sample:
    if not isinstance(run, str | os.PathLike) and (run := getattr(run, "path", None)) is None:
        raise InputError("check needs a run's folder. Give adapt an `out`, and pass its result.")
    folder = Path(run)
    if not (folder / "run.json").is_file():
        raise InputError(f"{folder} holds no run.json. Give the folder that adapt wrote.")
    record = read_versioned(folder / "run.json", RUN_FORMAT_VERSION)
    try:
        task = record.get("task", CLASSIFICATION)
        texts, share, *_ = SHEETS[task]
        seed, drawn = int(record["check"]["seed"]), list(record["check"]["paths"])
        taught = list(record["check"].get("taught", ()))
        model = read_json(folder / "model/fieldfit.json")
        classes, reduces = list(map(str, model["classes"])), bool(model.get("reduces_labels"))
        renumbered = bool(model.get("renumbered"))
    except (KeyError, TypeError) as error:
        raise InputError(f"{folder} records no sample to check. Run adapt again.") from error
    table = read_table(folder / "predictions.csv", columns=(*texts, share))
    columns = {name: table.column(name) for name in texts} | {share: _shares(table, share)}
    whole = {short: path for path, short in _shown(table.column("path")).items()}
    drawn, taught = ([whole.get(path, path) for path in paths] for paths in (drawn, taught))
    predictions, design = design_of(DataFrame(columns), task, taught)
    order = design.order(seed)
    if predictions["path"].iloc[shuffled(order[: len(drawn)], seed)].tolist() != drawn:
        raise InputError(
            f"{folder / 'predictions.csv'} was edited, and no longer gives the sample in "
            "to-check.csv. Restore it from a copy, or run adapt again."
        )
    size, site = len(drawn), Path(record.get("about", {}).get("images", ""))
    asked = (
        read_table(file, columns=("path",)).column("path")
        if (file := folder / "to-label.csv").is_file()
        else []
    )
    if (folder / _EXTENSION).exists():
        extension = read_json(folder / _EXTENSION)
        if extension.get("draw") == _fingerprint(predictions, order):  # else an earlier run's
            size = max(size, extension.get("rows", 0))
    return Sample(
        folder,
        task,
        classes,
        predictions,
        design,
        seed,
        order,
        size,
        taught,
        reduces,
        renumbered,
        site,
        asked,
        model.get("preprocessing", {}).get("pixel_range"),
    )


def _shares(table: Table, header: str) -> list[float]:
    shares = []
    for row, cell in enumerate(table.column(header)):
        share = parse_number(cell)
        if share is None or not 0 <= share <= 1:
            raise InputError(
                f"{table.where(row)}: {header} is '{cell}', and adapt wrote a number from 0 to 1. "
                "Restore the file from a copy, or run adapt again."
            )
        shares.append(share)
    return shares


def _fingerprint(predictions: DataFrame, order: np.ndarray) -> str:
    return hashlib.sha256("\n".join(predictions["path"].iloc[order]).encode()).hexdigest()
