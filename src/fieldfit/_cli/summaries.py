"""What each command prints when it is done. Results go to standard output, hints do not."""

import shlex
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pandas import DataFrame

    from fieldfit._api.demo import Demo
    from fieldfit._api.run import Run
    from fieldfit._models.model import Model


def _next(*words: object) -> None:
    sys.stdout.flush()
    print(f"Next: fieldfit {shlex.join(map(str, words))}", file=sys.stderr)


def demonstrated(demo: "Demo", out: str) -> None:
    print("Handwritten digits through a worse camera (the shift is simulated):")
    print(f"Accuracy before: {demo.before:.1%}")
    print(f"Accuracy after:  {demo.after:.1%}")
    print(f"Verdict, made without labels: {demo.run.verdict}")
    print(f"The run is in {out}, with its report.html, images and source model.")
    _next("evaluate", out, Path(out, "images/target"))


def trained(model: "Model", out: str) -> None:
    print(f"Saved a {model.task} model of {len(model.classes)} classes to {out}.")
    _next("adapt", out, "NEW_IMAGES", "--out", "RUN")


def adapted(run: "Run", out: str) -> None:
    table = run.predictions
    if "changed" in table:
        changed = f"{table['changed'].mean():.1%} of the pixels"
    else:
        changed = f"{(table['label'] != table['source_label']).sum()} of them"
    print(f"Adapted to {len(table)} images; the label of {changed} changed.")
    print(f"Verdict: {run.verdict} (an estimate, made without labels)")
    for reason in run.reasons:
        print(f"- {reason}")
    sys.stdout.flush()
    for warning in run.warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    if "changed" not in table and table["label"].equals(table["source_label"]):
        print(f"The run is in {out}; open report.html. Labelled images would show its accuracy.")
        _next("evaluate", out, "LABELLED_IMAGES")
        return
    asked = "draw masks for the frames" if "changed" in table else "label the images"
    print(f"The run is in {out}; open report.html. To be sure, {asked} in to-check.csv.")
    _next("check", out, "MASKS" if "changed" in table else Path(out, "to-check.csv"))


def predicted(table: "DataFrame", model: str, out: str) -> None:
    confidence = table["confidence"].mean()
    print(f"Labelled {len(table)} images, with a mean confidence of {confidence:.1%}: {out}")
    _next("evaluate", model, "LABELLED_IMAGES")


def scored(table: "DataFrame", out: str) -> None:
    print(f"Wrote the scores of {len(table)} images to {out}.")
    _next("rectify", out, "--prior", "PRIOR.csv")


def rectified(table: "DataFrame", out: str | None) -> None:
    if out is None:
        from fieldfit._core.tables import table_text

        print(table_text(table), end="")
    else:
        print(f"Wrote {len(table)} labels to {out}.")


def evaluated(scores: dict[str, Any], model: str) -> None:
    iou = scores.get("iou")
    unit = "Pixels" if iou else "Images"
    rows = [[unit, f"{scores['n']:,}"], ["Accuracy", _percent(scores["accuracy"])]]
    rows.append(["Balanced accuracy", _percent(scores["balanced_accuracy"])])
    if iou:
        rows.append(["mIoU", _percent(scores["miou"])])
    rows += [[name, f"{scores[name.lower()]:.3f}"] for name in ("ECE", "NLL", "Brier")]
    _table(rows)
    by_class = [["Class", unit, "Recall", "Precision"] + ["IoU"] * bool(iou)]
    for name, own in scores["by_class"].items():
        rates = [own["recall"], own["precision"], *([iou[name]] if iou else [])]
        by_class.append([name, f"{own['n']:,}", *map(_percent, rates)])
    print()
    _table(by_class)
    print()
    columns = ("min_confidence", "coverage", "accuracy")
    kept = ([_percent(point[column]) for column in columns] for point in scores["coverage"])
    _table([["Confidence from", "Coverage", "Accuracy"], *kept])
    _next("export", model, "--onnx", "model.onnx")


def _percent(rate: float | None) -> str:
    return "-" if rate is None else f"{rate:.1%}"


def _table(rows: Sequence[Iterable[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for first, *rest in rows:
        cells = (cell.rjust(width) for cell, width in zip(rest, widths[1:], strict=True))
        print(first.ljust(widths[0]), *cells, sep="  ")
