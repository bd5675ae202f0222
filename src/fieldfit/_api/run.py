"""What `adapt` returns."""

from dataclasses import dataclass, field
from pathlib import Path

from pandas import DataFrame
from torch import nn

from fieldfit._core.tables import read_table
from fieldfit._models.model import Model
from fieldfit._models.storage import open_saved_model

FORMAT_VERSION = 1
_NUMBERS = ("confidence", "uncertainty", "changed")


@dataclass(frozen=True, eq=False)
class Run:
    """`predictions` has the columns of predictions.csv. `path` is None if nothing was written."""

    path: Path | None
    model: Model
    predictions: DataFrame = field(repr=False)


def read_run(folder: Path, network: nn.Module) -> Run:
    table = read_table(folder / "predictions.csv", columns=("path", "confidence"))
    predictions = DataFrame({name: table.column(name) for name in table.headers})
    predictions = predictions.astype({name: float for name in _NUMBERS if name in predictions})
    return Run(folder, open_saved_model(folder / "model", network), predictions)
