"""What `check` prints. Results go to standard output, the next step does not."""

import shlex
import sys
from typing import Any

_VERDICTS = {
    "better": "Better: the adapted model is more accurate than the source model.",
    "worse": "Worse: the adapted model is less accurate than the source model.",
    "unclear": "Unclear: these labels do not show which model is more accurate.",
}


def print_checked(result: dict[str, Any], run: str) -> None:
    low, high = result["interval"]
    unit, of_frames = result["unit"], result["unit"] == "frames"
    tied = low == high == 0
    print("Unclear: the two models are equally accurate." if tied else _VERDICTS[result["verdict"]])
    certainty = f"95% interval {_points(low)} to {_points(high)}"
    if low == high:
        certainty = f"no changed {unit} are unlabelled"
    measure = "pixel accuracy" if of_frames else "accuracy"
    print(f"Change in {measure}: {_points(result['change'])} points ({certainty}).")
    up, down = ("improved", "worsened") if of_frames else ("repaired", "broke")
    print(
        f"Adaptation changed {result['changed']:,} of {result['total']:,} {unit}. Of the "
        f"{result['labelled']:,} labelled, it {up} {result['repaired']:,} and {down} "
        f"{result['broken']:,}."
    )
    if result["more_labels"]:
        work = "mask" if of_frames else "label"
        plural = "s" * (result["more_labels"] > 1)
        print(f"About {result['more_labels']:,} more {work}{plural} would settle it.")
    sys.stdout.flush()
    print(f"Next: {_next_step(result, run)}", file=sys.stderr)


def _next_step(result: dict[str, Any], run: str) -> str:
    labels, further, of_frames = result["labels"], result["more_file"], result["unit"] == "frames"
    if further and of_frames:
        return f"add masks for the frames in {further}, then {_command('check', run, labels)}"
    if further:
        return f"fill in the empty rows of {further}, then {_command('check', run, further)}"
    if result["more_rows"]:
        return _command("check", run, labels, "--more", result["more_rows"])
    if result["more_labels"]:
        work = "add the missing masks" if of_frames else "fill in the empty rows"
        return f"{work} ({result['unlabelled']:,}), then {_command('check', run, labels)}"
    if result["verdict"] == "better":
        out = "MASKS" if of_frames else "labels.csv"
        return _command("predict", run, "MORE_IMAGES", "--out", out)
    return "keep the source model, or adapt again with a --prior or another --method."


def _command(*words: object) -> str:
    return f"fieldfit {shlex.join(map(str, words))}"


def _points(rate: float) -> str:
    """A second decimal where one would round a bound to zero, against the verdict."""
    return f"{100 * rate:+.{2 if 0 < abs(rate) < 0.001 else 1}f}"
