"""What --json prints in place of a summary."""

import json
from typing import TYPE_CHECKING, Any

from fieldfit._core.task import CLASSIFICATION, SEGMENTATION

if TYPE_CHECKING:
    from pandas import DataFrame

    from fieldfit._runs.run import Run

_CHANGED = {
    CLASSIFICATION: lambda table: table["label"] != table["source_label"],
    SEGMENTATION: lambda table: table["changed"],
}


def show(result: dict[str, Any]) -> None:
    print(json.dumps(result, indent=2))


def adapted(run: "Run", out: str) -> None:
    table = run.predictions
    changed = _CHANGED[run.model.task](table)
    verdict: dict[str, Any] = {
        "verdict": run.verdict,
        "reasons": run.reasons,
        "warnings": run.warnings,
    }
    verdict |= {"estimate": run.estimate, "measured": run.measured, "next_steps": run.next_steps}
    show(verdict | {"changed": float(changed.mean())} | _of_table(table, out))


def predicted(table: "DataFrame", out: str, scores: bool) -> None:
    show({"out": out, "images": len(table)} if scores else _of_table(table, out))


def _of_table(table: "DataFrame", out: str) -> dict[str, Any]:
    result = {"out": out, "images": len(table), "confidence": float(table["confidence"].mean())}
    if "label" not in table:
        return result
    counts = table["label"].value_counts().to_dict()
    return result | {"unlabelled": counts.pop("", 0), "labels": counts}
