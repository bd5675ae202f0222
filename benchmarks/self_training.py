"""CBST and CRST with and without the energy term, on classification, and the sweep over α."""

import random
from pathlib import Path
from statistics import mean, stdev

from harness import Bench, accuracies, files_in, list_file

import fieldfit

TASKS = (("amazon", "webcam"), ("mnist", "usps"), ("usps", "mnist"))
METHODS = ("cbst", "cbst-ebm", "crst", "crst-ebm")
ALPHAS = (0.01, 0.1, 0.3, 1.0)
DIGITS = 4000  # of each training split, so that the table takes minutes on a CPU


def sampled(bench: Bench, domain: str) -> Path:
    files = random.Random(0).sample(files_in(bench.images(domain)), DIGITS)
    return list_file(files, bench.work / "lists" / f"{domain}.txt")


def measure(bench: Bench, source: str, target: str, **options: object) -> dict:
    model = bench.model(source)
    try:
        if source == "amazon":
            images = {"images": bench.images(target), "source": bench.images(source)}
            run = fieldfit.adapt(model, **images, freeze_backbone=True, **options)
            return accuracies(run.predictions)
        run = fieldfit.adapt(
            model, sampled(bench, target), source=sampled(bench, source), **options
        )
    except fieldfit.RunError as error:
        return {"stopped": str(error)}
    return {
        "after": fieldfit.evaluate(run.model, bench.images(target).with_name("test"))["accuracy"]
    }


def main() -> None:
    bench = Bench(__doc__)
    for task in TASKS:
        name = "-".join(task)
        for alpha in ALPHAS:
            options = {"method": "crst-ebm", "settings": {"alpha": alpha}}
            bench.cell(f"sweep-{name}-{alpha}", measure, bench, *task, **options)
        for method in METHODS:
            cells = [
                bench.cell(
                    f"side-{name}-{method}-seed{seed}",
                    measure,
                    bench,
                    *task,
                    method=method,
                    seed=seed,
                )
                for seed in range(3)
            ]
            if all(cells):
                scores = [100 * cell["after"] for cell in cells]
                print(f"{name} {method}: {mean(scores):.1f} ± {stdev(scores):.1f}")


if __name__ == "__main__":
    main()
