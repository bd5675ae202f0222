"""What each command prints when it is done. Results go to standard output, hints do not."""

import re
import sys
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from fieldfit._cli.printing import command, hint, percent, points, print_table
from fieldfit._core.errors import listed
from fieldfit._core.files import read_json
from fieldfit._core.task import CLASSIFICATION, SEGMENTATION

if TYPE_CHECKING:
    from pandas import DataFrame

    from fieldfit._api.demo import Demo
    from fieldfit._models.model import Model
    from fieldfit._runs.run import Run


_VERDICTS = {
    "better": "Better: the adapted model is more accurate than the original model.",
    "worse": "Worse: the adapted model is less accurate than the original model.",
    "unclear": "Unclear: these labels do not show which model is more accurate.",
}
_DRIFTS = {
    None: "Same: no drift was found.",
    "mix": "Drifted: the mix of classes changed, and the images of each class look much the same.",
    "new": "Drifted: some of the images are unlike any earlier one, as a new kind of object is.",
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
    hint(command(*words))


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


def adapted(run: "Run", out: str, keywords: Mapping[str, Any]) -> None:
    changed, step = _AFTER_ADAPTING[run.model.task](run, out, keywords)
    print(f"Adapted to {len(run.predictions)} images. Changed: {changed}.")
    _measured(run.measured)
    _estimated(run.estimate, run.model.task)
    basis = (
        ""
        if Path(out, "labels.csv").exists() or keywords.get("labels")
        else ", made without labels"
    )
    print(f"Verdict: {run.verdict} (an estimate{basis})")
    for reason in run.reasons:
        print(f"- {reason}")
    sys.stdout.flush()
    for warning in run.warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    for gain in run.next_steps[:1]:
        print(f"For a better model: {gain['text']}")
    if run.estimate is not None and not run.next_steps:
        print(_AFTER_AN_ESTIMATE[run.model.task](run.estimate))
    print(f"The run is in {out}; open report.html.")
    hint(step)


def _measured(found: dict[str, Any] | None) -> None:
    if found is not None:
        skipped = f" The interval allows for {found['skipped']} that you skipped." * bool(
            found["skipped"]
        )
        print(
            f"Of {found['n']} random images that it was not trained on, it gets {found['right']} "
            f"right ({found['interval'][0]:.0%} to {found['interval'][1]:.0%}), and the original "
            f"model {found['source']['right']}.{skipped}"
        )


def _figure(found: Mapping[str, Any] | None, *keys: str) -> str:
    if found is None:
        return "-"
    score, interval = (found[key] for key in keys or ("accuracy", "interval"))
    return "{:.0%} ({:.0%} to {:.0%})".format(score, *interval)


def _estimated(estimate: dict[str, Any] | None, task: str) -> None:
    if estimate is None:
        print(f"Accuracy on new images: unknown. {_NO_ESTIMATE[task]}")
        return
    print(f"Estimated accuracy on new images, with its 95% interval: {_figure(estimate)}")
    print(f"The original model's: {_figure(estimate['source'])}")
    known = [(name, own) for name, own in estimate["by_class"].items() if own is not None]
    weakest = sorted(known, key=lambda item: item[1]["accuracy"])[:_SHOWN_CLASSES]
    rows = [[name, _figure(own["source"]), _figure(own)] for name, own in weakest]
    if rows:
        print_table([["Recall, weakest first", "Before", "After"], *rows])
    if rest := [name for name, own in estimate["by_class"].items() if own is None]:
        print(f"Too few held-out images or labels for a figure: {listed(rest)}.")


def _after_images(run: "Run", out: str, keywords: Mapping[str, Any]) -> tuple[str, str]:
    """What changed, and the next step."""
    import fieldfit
    from fieldfit._api.keywords import command_words

    table, labels = run.predictions, Path(out, "labels.csv")
    changed = f"{(table['label'] != table['source_label']).sum()} predictions"
    if run.verdict == "better" and labels.exists():
        return changed, command("predict", out, "NEW_IMAGES", "--out", "labels.csv")
    again = {**keywords, "interactive": True, "labels": labels if labels.exists() else None}
    if labels.exists() and run.next_steps and (student := run.next_steps[0].get("student")):
        again |= {"interactive": False, "student": student}
    again["add_classes"] = read_json(Path(out, "run.json"))["settings"].get("added_classes") or None
    stem = re.sub(r"-\d$", "", str(Path(out)))
    free = (name for n in count(2) if not Path(name := f"{stem}-{n}").exists())
    return changed, command(*command_words(fieldfit.adapt, again)[1:], "--out", next(free))


def _after_frames(run: "Run", out: str, keywords: Mapping[str, Any]) -> tuple[str, str]:
    check = command("check", out, "MASKS")
    step = f"to measure the change, draw the masks of to-check.csv, then {check}"
    if not (run.verdict == "better" and keywords.get("labels")):
        step = f"to teach the model, correct the masks in to-label/. Or, {step}"
    return f"{run.predictions['changed'].mean():.1%} of the pixels", step


def _nothing_would_gain(_: Mapping[str, Any]) -> str:
    return "More labels, more images or another student would gain under half a point."


def _of_pixels(estimate: Mapping[str, Any]) -> str:
    after, before = (_figure(x, "miou", "miou_interval") for x in (estimate, estimate["source"]))
    return (
        f"Estimated mIoU: {after}. The original model's: {before}. The estimates count pixels, "
        f"and rest on {estimate['frames']} of your masks."
    )


_AFTER_ADAPTING = {CLASSIFICATION: _after_images, SEGMENTATION: _after_frames}
_AFTER_AN_ESTIMATE = {CLASSIFICATION: _nothing_would_gain, SEGMENTATION: _of_pixels}
_NO_ESTIMATE = {
    CLASSIFICATION: "This run has no evidence for a figure.",
    SEGMENTATION: "Corrected drafts teach, but a figure takes three masks drawn without one.",
}


def predicted(table: "DataFrame", given: list[str], out: str) -> None:
    confidence = table["confidence"].mean()
    print(f"Labelled {len(table)} images, with a mean confidence of {confidence:.1%}: {out}")
    if "label" in table and (empty := (table["label"] == "").sum()):
        print(f"{empty} of them are under --min-confidence, so their label is empty.")
    if "label" in table:
        _next("sample", *given, "--out", "SHEET")
    else:
        _next("evaluate", given[0], "LABELLED_IMAGES", *given[2:])


def scored(table: "DataFrame", out: str) -> None:
    print(f"Wrote the scores of {len(table)} images to {out}.")
    _next("rectify", out, "--prior", "PRIOR.csv")


def rectified(table: "DataFrame", out: str | None) -> None:
    if out is None:
        from fieldfit._tables.writing import table_text

        print(table_text(table), end="")
    else:
        print(f"Wrote {len(table)} labels to {out}.")


def sampled(table: "DataFrame", given: list[str], out: str) -> None:
    if "label" not in table:
        print(f"Drew {len(table):,} frames into {Path(out, 'frames')}.")
        return hint(f"draw their masks, then {command('evaluate', *given, '--labels', 'MASKS')}")
    sheet = Path(out, "sample.csv")
    print(f"Drew {len(table):,} images. Label them in {Path(out, 'label.html')}, or in {sheet}.")
    return hint(f"label them, then {command('evaluate', *given, '--labels', 'SAVED_LABELS.csv')}")


def drifted(result: dict[str, Any], given: list[str]) -> None:
    from fieldfit._assess.drift import LEVEL, TRIFLE

    print(_DRIFTS[kind := result["changed"]])
    print(
        f"Size of the shift: {result['shift']:.2f}, from 0 to 1 (p = {result['p_value']:.3f}; "
        f"{result['images']:,} scenes against {result['reference_images']:,})."
    )
    if kind is None and result["p_value"] < LEVEL:
        print(f"That is no chance, but a shift under {TRIFLE} is too slight to count.")
    if kind == "new":
        print(f"About {result['unusual_share']:.0%} of the images are unusual.")
    if result["images"] < _ENOUGH_IMAGES:
        print(
            f"With under {_ENOUGH_IMAGES} images, a shift is easily missed, and its size is rough."
        )
    if result["drifted"] and result["shares"]:
        moved = sorted(result["shares"].items(), key=lambda item: -abs(item[1][1] - item[1][0]))
        rows = ([name, *map(percent, shares)] for name, shares in moved[:_MOVED_CLASSES])
        print()
        print_table([["Predicted class", "Before", "Now"], *rows])
    print("\nThe most unusual images:", *result["unusual"], sep="\n  ")
    match kind:
        case "images":
            hint(f"{command('adapt', *given, '--out', 'NEW_RUN')}, with your usual options")
        case "new":
            hint("look at those images. If they are a new class, adapt again with --add-classes.")
        case "mix":
            _next("sample", *given, "--out", "SHEET")


def checked(result: dict[str, Any], run: str) -> None:
    if not result["changed"]:
        print("This run changed no prediction, so there is nothing to check. Its report says why.")
        return
    low, high = result["interval"]
    unit, words = result["unit"], _WORDS[result["unit"]]
    tied = low == high == 0
    print("Unclear: the two models are equally accurate." if tied else _VERDICTS[result["verdict"]])
    certainty = f"95% interval {points(low)} to {points(high)}"
    if low == high:
        certainty = f"exact: all changed {unit} are labelled"
    print(f"Change in {words.measure}: {points(result['change'])} points ({certainty}).")
    print(
        f"Adaptation changed {result['changed']:,} of {result['total']:,} {unit}. Of the "
        f"{result['labelled']:,} labelled, it {words.up} {result['repaired']:,} and {words.down} "
        f"{result['broken']:,}."
    )
    if result["none"]:
        print(f"{result['none']:,} of them show no class, so neither model can get them right.")
    if result["skipped"]:
        print(f"You skipped {result['skipped']:,}. The interval allows for either outcome of each.")
    if result["taught"]:
        print(f"The {result['taught']:,} images whose labels taught the model are left out.")
    if result["more_labels"]:
        plural = "s" * (result["more_labels"] > 1)
        print(
            f"About {result['more_labels']:,} more {words.label}{plural} will probably settle it."
        )
    hint(_next_step(result, run))


def _next_step(result: dict[str, Any], run: str) -> str:
    labels, further, words = result["labels"], result["more_file"], _WORDS[result["unit"]]
    if further:  # a table is replaced by the longer one, and a folder is added to
        given = labels if Path(labels).is_dir() else further
        page = f" (or save them from {result['more_page']})" if result["more_page"] else ""
        again = command("check", run, given)
        return f"add the missing {words.label}s for {further}{page}, then {again}"
    if result["more_rows"]:
        return command("check", run, labels, "--more", result["more_rows"])
    if result["more_labels"]:
        missing = f"{words.label}s ({result['unlabelled']:,})"
        return f"add the missing {missing}, then {command('check', run, labels)}"
    if result["verdict"] == "better":
        return command("predict", run, "MORE_IMAGES", "--out", words.predictions)
    return f"keep the original model, or adapt again with {words.remedy}, or a --prior."
