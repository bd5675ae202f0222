"""What `adapt` returns."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from html import escape
from pathlib import Path
from typing import Any

from pandas import DataFrame
from torch import nn

from fieldfit._core.files import read_json
from fieldfit._models.model import Model
from fieldfit._models.storage import open_saved_model
from fieldfit._tables import read_table

_NUMBERS = ("confidence", "uncertainty", "changed", "unknown")


@dataclass(frozen=True, eq=False)
class Run:
    """`predictions` has the columns of predictions.csv. `path` is None if nothing was written.

    `verdict` is `better`, `worse` or `unclear`: an estimate, which `check` can confirm.
    `estimate`, `measured` and `next_steps` are those of run.json.
    """

    path: Path | None
    model: Model
    predictions: DataFrame = field(repr=False)
    verdict: str
    reasons: list[str] = field(repr=False)
    warnings: list[str] = field(repr=False)
    _to_label: list[str] | None = field(default=None, repr=False)
    _: KW_ONLY
    estimate: dict[str, Any] | None = field(default=None, repr=False)
    measured: dict[str, Any] | None = field(default=None, repr=False)
    next_steps: Sequence[dict[str, Any]] = field(default=(), repr=False)

    def _repr_html_(self) -> str:
        """For notebooks. In a frame, the report's styles cannot reach theirs."""
        if self.path is None or not (report := self.path / "report.html").is_file():
            points = "".join(f"<li>{escape(each)}</li>" for each in self.reasons + self.warnings)
            return f"<p>Verdict: <b>{escape(self.verdict)}</b></p><ul>{points}</ul>"
        page = escape(report.read_text(encoding="utf-8"))
        return f'<iframe sandbox srcdoc="{page}" width="100%" height="800" title="Report"></iframe>'


def read_run(folder: Path, network: nn.Module) -> Run:
    table = read_table(folder / "predictions.csv", columns=("path", "confidence"))
    predictions = DataFrame({name: table.column(name) for name in table.headers})
    predictions = predictions.astype({name: float for name in _NUMBERS if name in predictions})
    model, record = open_saved_model(folder / "model", network), read_json(folder / "run.json")
    verdict = record["verdict"], record["reasons"], record["warnings"]
    found = {
        name: record[name] for name in ("estimate", "measured", "next_steps") if name in record
    }
    return Run(folder, model, predictions, *verdict, **found)


def asked_paths(run: Run) -> list[str]:
    """The paths of to-label.csv, for a run that was not written."""
    return run._to_label or []  # noqa: SLF001
