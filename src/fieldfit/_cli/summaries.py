"""What each command prints when it is done. Results go to standard output, hints do not."""

import shlex
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from fieldfit._core.errors import listed
from fieldfit._core.progress import log
from fieldfit._core.task import CLASSIFICATION, SEGMENTATION

if TYPE_CHECKING:
    from pandas import DataFrame

    from fieldfit._api.demo import Demo
    from fieldfit._models.model import Model
    from fieldfit._runs.run import Run


_VERDICTS = {
    "better": "Better: the adapted model is more accurate than the source model.",
    "worse": "Worse: the adapted model is less accurate than the source model.",
    "unclear": "Unclear: these labels do not show which model is more accurate.",
}
_DRIFTS = {
    None: "Same: no drift was found.",
    "mix": "Drifted: the mix of classes changed, and the images of each class look much the same.",
    "images": "Drifted: the images themselves changed.",
}
_MOVED_CLASSES, _SHOWN_CLASSES, _ENOUGH_IMAGES = 5, 12, 50


class _Words(NamedTuple):
    """How `check` speaks of a task."""

    measure: str
    up: str
    down: str
    label: str
    predictions: str
    remedy: str


_WORDS = {
    "images": _Words(
        "accuracy", "repaired", "broke", "label", "labels.csv", "more or corrected --labels"
    ),
    "frames": _Words(
        "pixel accuracy", "improved", "worsened", "mask", "MASKS", "--labels or --source"
    ),
}


def _next(*words: object) -> None:
    _hint(_command(*words))


def _hint(step: str) -> None:
    sys.stdout.flush()
    log.info("Next: %s", step)


def demonstrated(demo: "Demo", out: str) -> None:
    print("Handwritten digits through a worse camera (the shift is simulated):")
    print(f"Accuracy before: {demo.before:.1%}")
    print(f"Accuracy after:  {demo.after:.1%}")
    print(f"Verdict, made without labels: {demo.run.verdict}")
    without, with_labels = demo.mistakes
    print(f"With 50 labels, the mistakes on the other images go from {without} to {with_labels}.")
    print(f"The run is in {out}, with its report.html, label.html, images and source model.")
    _next("evaluate", out, Path(out, "images/target"))


def trained(model: "Model", out: str) -> None:
    print(f"Saved a {model.task} model of {len(model.classes)} classes to {out}.")
    _next("adapt", out, "NEW_IMAGES", "--out", "RUN")


def adapted(run: "Run", out: str, with_labels: bool) -> None:
    changed, advice, command = _AFTER_ADAPTING[run.model.task](run.predictions, out)
    print(f"Adapted to {len(run.predictions)} images. Changed: {changed}.")
    _estimated(run.estimate)
    print(f"Verdict: {run.verdict} (an estimate{'' if with_labels else ', made without labels'})")
    for reason in run.reasons:
        print(f"- {reason}")
    sys.stdout.flush()
    for warning in run.warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    for step in run.next_steps[:1]:
        print(f"For a better model: {step['text']}")
    if run.estimate is not None and not run.next_steps:
        print("More labels, more images or another student would gain under half a point.")
    print(f"The run is in {out}; open report.html. {advice}")
    _next(*command)


def _estimated(estimate: dict[str, Any] | None) -> None:
    def figure(found: dict[str, Any] | None) -> str:
        if found is None:
            return "-"
        return "{:.0%} ({:.0%} to {:.0%})".format(found["accuracy"], *found["interval"])

    if estimate is None:
        print("Accuracy on new images: unknown. This run has no evidence for a figure.")
        return
    print(f"Estimated accuracy on new images, with its 95% interval: {figure(estimate)}")
    print(f"Your own model's: {figure(estimate['source'])}")
    known = [(name, own) for name, own in estimate["by_class"].items() if own is not None]
    weakest = sorted(known, key=lambda item: item[1]["accuracy"])[:_SHOWN_CLASSES]
    rows = [[name, figure(own["source"]), figure(own)] for name, own in weakest]
    if rows:
        _table([["Recall, weakest first", "Before", "After"], *rows])
    if rest := [name for name, own in estimate["by_class"].items() if own is None]:
        print(f"Too few held-out images or labels for a figure: {listed(rest)}.")


def _after_images(table: "DataFrame", out: str) -> tuple[str, str, list[object]]:
    """What changed, how to be sure of it, and the next command."""
    changed = f"{(table['label'] != table['source_label']).sum()} of their labels"
    if table["label"].equals(table["source_label"]):
        advice = "To teach the model, label some images in label.html."
        return changed, advice, ["evaluate", out, "LABELLED_IMAGES"]
    advice = "In label.html, label images to teach the model, or to check it."
    return changed, advice, ["check", out, Path(out, "to-check.csv")]


def _after_frames(table: "DataFrame", out: str) -> tuple[str, str, list[object]]:
    advice = "To teach the model, correct the masks in to-label/. To check it, draw those of "
    advice += "to-check.csv."
    return f"{table['changed'].mean():.1%} of the pixels", advice, ["check", out, "MASKS"]


_AFTER_ADAPTING = {CLASSIFICATION: _after_images, SEGMENTATION: _after_frames}


def predicted(table: "DataFrame", model: str, images: str, out: str) -> None:
    confidence = table["confidence"].mean()
    print(f"Labelled {len(table)} images, with a mean confidence of {confidence:.1%}: {out}")
    if "label" in table and (empty := (table["label"] == "").sum()):
        print(f"{empty} of them are under --min-confidence, so their label is empty.")
    if "label" in table:
        _next("sample", model, images, "--out", "SHEET")
    else:
        _next("evaluate", model, "LABELLED_IMAGES")


def scored(table: "DataFrame", out: str) -> None:
    print(f"Wrote the scores of {len(table)} images to {out}.")
    _next("rectify", out, "--prior", "PRIOR.csv")


def rectified(table: "DataFrame", out: str | None) -> None:
    if out is None:
        from fieldfit._tables.writing import table_text

        print(table_text(table), end="")
    else:
        print(f"Wrote {len(table)} labels to {out}.")


def sampled(table: "DataFrame", model: str, images: str, out: str) -> None:
    sheet = Path(out, "sample.csv")
    print(f"Drew {len(table):,} images. Label them in {Path(out, 'label.html')}, or in {sheet}.")
    _next("evaluate", model, images, "--labels", sheet)


def drifted(result: dict[str, Any], model: str, images: str) -> None:
    print(_DRIFTS[result["changed"]])
    print(
        f"Size of the shift: {result['shift']:.2f}, from 0 to 1 (p = {result['p_value']:.3f}; "
        f"{result['images']:,} images against {result['reference_images']:,})."
    )
    if result["images"] < _ENOUGH_IMAGES:
        print(
            f"With under {_ENOUGH_IMAGES} images, a shift is easily missed, and its size is rough."
        )
    if result["drifted"] and result["shares"]:
        moved = sorted(result["shares"].items(), key=lambda item: -abs(item[1][1] - item[1][0]))
        rows = ([name, *map(_percent, shares)] for name, shares in moved[:_MOVED_CLASSES])
        print()
        _table([["Predicted class", "Before", "Now"], *rows])
    print("\nThe most unusual images:", *result["unusual"], sep="\n  ")
    match result["changed"]:
        case "images":
            _hint(
                f"{_command('adapt', model, images, '--out', 'NEW_RUN')}, with your usual options"
            )
        case "mix":
            _next("sample", model, images, "--out", "SHEET")


def evaluated(scores: dict[str, Any], model: str, against: str | None) -> None:
    iou = scores.get("iou")
    unit = "Pixels" if iou else "Images"
    rows = [[unit, f"{scores['n']:,}"], ["Accuracy", _percent(scores["accuracy"])]]
    if scores.get("interval"):
        rows.append(["Its 95% interval", " to ".join(map(_percent, scores["interval"]))])
    if "skipped" in scores:
        rows.append(["Skipped, and so in doubt", f"{scores['skipped']:,}"])
    rows.append(["Balanced accuracy", _percent(scores["balanced_accuracy"])])
    if iou:
        rows.append(["mIoU", _percent(scores["miou"])])
    rows += [[name, f"{scores[name.lower()]:.3f}"] for name in ("ECE", "NLL", "Brier")]
    if "none" in scores:
        rows += [["Images of no class", f"{scores['none']:,}"], ["AUROC", f"{scores['auroc']:.3f}"]]
        rows.append(["H-score", _percent(scores["h_score"])])
    _table(rows)
    if against is not None:
        _compared(scores["against"], model, against)
    if "threshold" in scores:
        _thresholded(scores["threshold"], scores["n"] + scores.get("none", 0))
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
    if "none" in scores:
        print("Only this last table and --precision count the images of no class, as errors.")
    _next("export", model, "--onnx", "model.onnx")


def _compared(found: dict[str, Any], model: str, other: str) -> None:
    verdicts = {
        "better": f"Better: {model} is more accurate than {other}",
        "worse": f"Worse: {model} is less accurate than {other}",
        "unclear": f"Unclear: these labels do not tell {model} from {other}",
    }
    low, high = map(_points, found["interval"])
    print(f"\n{verdicts[found['verdict']]}, which scores {found['accuracy']:.1%}.")
    print(f"Difference: {_points(found['difference'])} points (95% interval {low} to {high}).")


def _thresholded(found: dict[str, Any], images: int) -> None:
    precision, certainty = (f"{100 * found[name]:g}%" for name in ("precision", "certainty"))
    promise = f"at least {precision} of the kept labels are right, with {certainty} certainty"
    if found["min_confidence"] is not None:
        print(f"\nWith --min-confidence {found['min_confidence']}, {promise}.")
        print(f"That keeps {found['coverage']:.1%} of these images.")
        return
    print(f"\nThese {images:,} labels show no --min-confidence from which {promise}.")
    print(
        f"It takes {found['fewest_images']:,} confident images without an error. "
        "Label more images, or lower --precision."
    )


def _percent(rate: float | None) -> str:
    return "-" if rate is None else f"{rate:.1%}"


def _table(rows: Sequence[Iterable[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for first, *rest in rows:
        cells = (cell.rjust(width) for cell, width in zip(rest, widths[1:], strict=True))
        print(first.ljust(widths[0]), *cells, sep="  ")


def checked(result: dict[str, Any], run: str) -> None:
    low, high = result["interval"]
    unit, words = result["unit"], _WORDS[result["unit"]]
    tied = low == high == 0
    print("Unclear: the two models are equally accurate." if tied else _VERDICTS[result["verdict"]])
    certainty = f"95% interval {_points(low)} to {_points(high)}"
    if low == high:
        certainty = f"exact: all changed {unit} are labelled"
    print(f"Change in {words.measure}: {_points(result['change'])} points ({certainty}).")
    print(
        f"Adaptation changed {result['changed']:,} of {result['total']:,} {unit}. Of the "
        f"{result['labelled']:,} labelled, it {words.up} {result['repaired']:,} and {words.down} "
        f"{result['broken']:,}."
    )
    if result["none"]:
        print(f"{result['none']:,} of them show no class, so neither model can get them right.")
    if result["taught"]:
        print(f"The {result['taught']:,} images whose labels taught the model are left out.")
    if result["more_labels"]:
        plural = "s" * (result["more_labels"] > 1)
        print(
            f"About {result['more_labels']:,} more {words.label}{plural} will probably settle it."
        )
    _hint(_next_step(result, run))


def _next_step(result: dict[str, Any], run: str) -> str:
    labels, further, words = result["labels"], result["more_file"], _WORDS[result["unit"]]
    if further:  # a table is replaced by the longer one, and a folder is added to
        given = labels if Path(labels).is_dir() else further
        return f"add the missing {words.label}s for {further}, then {_command('check', run, given)}"
    if result["more_rows"]:
        return _command("check", run, labels, "--more", result["more_rows"])
    if result["more_labels"]:
        missing = f"{words.label}s ({result['unlabelled']:,})"
        return f"add the missing {missing}, then {_command('check', run, labels)}"
    if result["verdict"] == "better":
        return _command("predict", run, "MORE_IMAGES", "--out", words.predictions)
    return f"keep the source model, or adapt again with {words.remedy}, or a --prior."


def _command(*words: object) -> str:
    return f"fieldfit {shlex.join(map(str, words))}"


def _points(rate: float) -> str:
    """A second decimal where one would round a bound to zero, against the verdict."""
    return f"{100 * rate:+.{2 if 0 < abs(rate) < 0.001 else 1}f}"
