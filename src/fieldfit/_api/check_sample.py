"""A run's random sample, drawn again from its files, and made longer on request."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pandas import DataFrame

from fieldfit._confidence.sampling import Design, design_of, shuffled
from fieldfit._core.errors import InputError
from fieldfit._core.files import check_writable, read_json, read_versioned, write_json
from fieldfit._core.output_folder import RUN_FORMAT_VERSION
from fieldfit._core.tables import Table, read_table, write_table
from fieldfit._core.tables.numbers import parse_number
from fieldfit._core.task import SEGMENTATION

# How far the order was handed out. Labels cannot show that, as a person may have chosen them.
_EXTENSION = "to-check.json"


@dataclass(frozen=True)
class Sample:
    """The first `size` rows of `order` were handed out. Rows are those of `predictions`."""

    folder: Path
    of_frames: bool
    classes: list[str]
    predictions: DataFrame
    design: Design
    seed: int
    order: np.ndarray
    size: int

    def extend(self, more: int, labels: Mapping[int, str]) -> Path:
        """Write the sample so far, with the labels that it has, and `more` further rows."""
        size = min(self.size + more, int(np.count_nonzero(self.design.changed)))
        earlier, further = self.order[: self.size], self.order[self.size : size]
        rows = [*shuffled(earlier, self.seed), *shuffled(further, self.seed)]
        if self.of_frames:  # masks stay in their folder, so only the missing ones are listed
            rows = [row for row in rows if row not in labels]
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
        seed, drawn = int(record["check"]["seed"]), list(record["check"]["paths"])
        classes = [str(name) for name in read_json(folder / "model/fieldfit.json")["classes"]]
    except (KeyError, TypeError) as error:
        raise InputError(f"{folder} records no sample to check. Run adapt again.") from error
    of_frames = record.get("task") == SEGMENTATION
    predictions, design = design_of(_read_predictions(folder / "predictions.csv", of_frames))
    order = design.order(seed) if len(predictions) else np.zeros(0, int)
    if predictions["path"].iloc[shuffled(order[: len(drawn)], seed)].tolist() != drawn:
        raise InputError(
            f"{folder / 'predictions.csv'} was edited, and no longer gives the sample in "
            "to-check.csv. Restore it from a copy, or run adapt again."
        )
    size = len(drawn)
    if (folder / _EXTENSION).exists():
        extension = read_json(folder / _EXTENSION)
        if extension.get("draw") == _fingerprint(predictions, order):  # else an earlier run's
            size = max(size, extension.get("rows", 0))
    return Sample(folder, of_frames, classes, predictions, design, seed, order, size)


def _read_predictions(file: Path, of_frames: bool) -> DataFrame:
    texts = ("path", "mask") if of_frames else ("path", "label", "source_label")
    share = "changed" if of_frames else "confidence"
    table = read_table(file, columns=(*texts, share))
    return DataFrame({name: table.column(name) for name in texts} | {share: _shares(table, share)})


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
