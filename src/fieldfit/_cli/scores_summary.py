"""What `evaluate` prints."""

import shlex
from typing import Any

from fieldfit._cli.printing import command, hint, percent, points, print_table
from fieldfit._core.errors import listed


def evaluated(scores: dict[str, Any], model: str, against: str | None) -> None:
    iou = scores.get("iou")
    unit = "Pixels" if iou else "Images"
    rows = [[unit, f"{scores['n']:,}"], ["Accuracy", percent(scores["accuracy"])]]
    if scores.get("interval"):
        rows.append(["Its 95% interval", " to ".join(map(percent, scores["interval"]))])
    if scores.get("scenes", scores["n"]) < scores["n"]:
        rows.append(["Different scenes", f"{scores['scenes']:,}"])
    if "skipped" in scores:
        rows.append(["Skipped, and so in doubt", f"{scores['skipped']:,}"])
    rows.append(["Balanced accuracy", percent(scores["balanced_accuracy"])])
    if iou:
        rows.append(["mIoU", _with_interval(scores["miou"], scores["miou_interval"])])
    rows += [[name, f"{scores[name.lower()]:.3f}"] for name in ("ECE", "NLL", "Brier")]
    if "none" in scores:
        rows += [["Images of no class", f"{scores['none']:,}"], ["AUROC", f"{scores['auroc']:.3f}"]]
        rows.append(["H-score", percent(scores["h_score"])])
    print_table(rows)
    if against is not None:
        found = scores["against"]
        score = f"an mIoU of {found['miou']:.1%}" if iou else f"{found['accuracy']:.1%}"
        _compared(found, score, model, against)
    if "threshold" in scores:
        _thresholded(scores["threshold"], scores["n"] + scores.get("none", 0))
    for name, found in scores.get("recall", {}).items():
        _caught(name, found)
    by_class = [["Class", unit, "Recall", "Precision"] + ["IoU"] * bool(iou)]
    for name, own in scores["by_class"].items():
        rates = [_with_interval(own[k], own.get(f"{k}_interval")) for k in ("recall", "precision")]
        by_class.append([name, f"{own['n']:,}", *rates, *([percent(iou[name])] if iou else [])])
    print()
    print_table(by_class)
    print()
    columns = ("min_confidence", "coverage", "accuracy")
    kept = ([percent(point[column]) for column in columns] for point in scores["coverage"])
    print_table([["Confidence from", "Coverage", "Accuracy"], *kept])
    if "none" in scores:
        print("Only this last table and --precision count the images of no class, as errors.")
    for row in scores.get("requirements", ()):
        what = "the accuracy" if row["of"] == "accuracy" else f"the recall of {row['of']}"
        print(
            f"\n{'Met' if row['met'] else 'Not met'}: {what} must reach {percent(row['wanted'])}."
        )
        print(f"The lower end of its interval is {percent(row['shown'])}.")
    hint(command("export", model, "--onnx", "model.onnx"))


def _with_interval(rate: float | None, interval: list[float] | None) -> str:
    return percent(rate) + (" ({:.0%} to {:.0%})".format(*interval) if interval else "")


def _caught(name: str, found: dict[str, Any]) -> None:
    wanted, certainty = (f"{100 * found[key]:g}%" for key in ("wanted", "certainty"))
    promise = f"at least {wanted} of {name}, with {certainty} certainty"
    if found["threshold"] is None:
        print(f"\nThese labels show no --threshold that catches {promise}.")
        print(
            f"It takes {found['fewest_images']:,} different images of that class. Draw more with "
            "sample --more-of, or lower --recall."
        )
        return
    print(
        f"\nWith predict --threshold {shlex.quote(f'{name}=' + str(found['threshold']))}, you "
        f"catch {promise}."
    )
    alarms = _with_interval(found.get("false_alarms"), found.get("false_alarms_interval"))
    print(
        f"False alarms: {alarms} of the other images. {percent(found['precision'])} of the alarms "
        "are true."
    )


def _compared(found: dict[str, Any], score: str, model: str, other: str) -> None:
    verdicts = {
        "better": f"Better: {model} is more accurate than {other}",
        "worse": f"Worse: {model} is less accurate than {other}",
        "unclear": f"Unclear: these labels do not tell {model} from {other}",
    }
    low, high = map(points, found["interval"])
    print(f"\n{verdicts[found['verdict']]}, which scores {score}.")
    print(f"Difference: {points(found['difference'])} points (95% interval {low} to {high}).")


def _thresholded(found: dict[str, Any], images: int) -> None:
    precision, certainty = (f"{100 * found[name]:g}%" for name in ("precision", "certainty"))
    promise = f"at least {precision} of the kept labels are right, with {certainty} certainty"
    if found["min_confidence"] is not None:
        print(f"\nWith --min-confidence {found['min_confidence']}, {promise}.")
        print(f"That keeps {found['coverage']:.1%} of these images.")
        least = sorted(found["by_class"].items(), key=lambda item: item[1])
        print(
            "Of each class, the least first: "
            f"{listed(f'{name} {share:.0%}' for name, share in least)}."
        )
        return
    print(f"\nThese {images:,} labels show no --min-confidence from which {promise}.")
    print(
        f"It takes {found['fewest_images']:,} confident images without an error. "
        "Label more images, or lower --precision."
    )
