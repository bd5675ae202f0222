"""CamVid, from one source model trained on `day` with the defaults. Seed 0."""

from harness import Bench

import fieldfit

RUNS = {
    "dusk": ("source", "bn", "teacher", "crst-ebm", "crst", "cbst-ebm", "cbst"),
    "day-holdout": ("source", "bn", "teacher"),
}


def measure(bench: Bench, target: str, method: str) -> dict:
    model, frames = bench.model("day"), bench.data / "camvid" / target
    if method != "source":
        out = bench.work / "runs" / f"{target}-{method}"
        source = bench.images("day") if method.startswith("c") else None
        named = None if method == "teacher" else method  # the default run is calibrated
        model = fieldfit.adapt(
            model, frames, out=out, method=named, source=source, resume=True
        ).model
    return fieldfit.evaluate(model, frames)


def main() -> None:
    bench = Bench(__doc__)
    for target, methods in RUNS.items():
        for method in methods:
            if scores := bench.cell(f"camvid-{target}-{method}", measure, bench, target, method):
                print("  IoU:", *(f"{name} {100 * iou:.1f}" for name, iou in scores["iou"].items()))


if __name__ == "__main__":
    main()
