"""How often `check` is right, and how often its interval holds the true change.

OMP_NUM_THREADS=1 python benchmarks/check_simulation.py [--draws N]
"""

import argparse
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from fieldfit._check.estimate import estimate_change, labels_to_settle
from fieldfit._check.sample import FRAMES, IMAGES, Design, frame_design, image_design

LARGE_CHANGE = 0.1 - 1e-9
# images, repaired, broken, wrong before and after, rows filled in
IMAGE_SCENARIOS = {
    "few changed": (2000, 220, 20, 40, IMAGES),
    "a quarter changed": (2000, 300, 100, 100, IMAGES),
    "a quarter changed, a loss": (2000, 100, 300, 100, IMAGES),
    "both wrong on most": (2000, 260, 60, 680, IMAGES),
    "two classes, 40% changed": (2000, 500, 300, 0, IMAGES),
    "60% changed": (2000, 500, 300, 400, IMAGES),
    "60% changed, a large gain": (2000, 750, 150, 300, IMAGES),
    "no true change": (2000, 200, 200, 100, IMAGES),
    "nearly all repaired": (2000, 388, 12, 0, IMAGES),
    "nearly all wrong twice": (2000, 30, 0, 570, IMAGES),
    "tiny, 55 changed": (120, 30, 15, 10, IMAGES),
    "tiny, 80 changed": (200, 45, 20, 15, IMAGES),
    "25 rows filled": (2000, 300, 100, 100, 25),
    "10 rows filled": (2000, 300, 100, 100, 10),
    "3 rows filled": (2000, 300, 100, 100, 3),
}
# frames, mean changed share, mean and spread of the gain per changed pixel, its link to the
# changed share, the share of frames where every change is a loss, masks drawn
FRAME_SCENARIOS = {
    "alike": (300, 0.25, 0.5, 0.15, 0.0, 0.0, FRAMES),
    "varied": (300, 0.3, 0.4, 0.4, 0.0, 0.0, FRAMES),
    "hardly any change": (300, 0.2, 0.0, 0.5, 0.0, 0.0, FRAMES),
    "all or nothing": (300, 0.2, 0.5, 5.0, 0.0, 0.0, FRAMES),
    "a tenth ruined": (300, 0.25, 0.7, 0.1, 0.0, 0.1, FRAMES),
    "large changes lose": (300, 0.2, 0.3, 0.2, -0.4, 0.0, FRAMES),
    "12 in all": (12, 0.2, 0.3, 0.2, -0.4, 0.0, FRAMES),
    "3 masks": (300, 0.3, 0.4, 0.4, 0.0, 0.0, 3),
    "20 masks": (300, 0.3, 0.4, 0.4, 0.0, 0.0, 20),
}


class Target(NamedTuple):
    name: str
    design: Design
    gains: np.ndarray
    drawn: int
    filled: int


def synthetic_targets() -> Iterator[Target]:
    rng = np.random.default_rng(0)
    for name, (images, *counts, filled) in IMAGE_SCENARIOS.items():
        gains = np.repeat([1.0, -1.0, 0.0, 0.0], [*counts, images - sum(counts)])
        confidence = rng.normal(0.5 * (gains > 0))  # a weak hint: its AUROC is 0.64
        design = image_design(np.arange(images) < sum(counts), confidence)
        yield Target(name, design, gains, IMAGES, filled)
    for name, (frames, share, mean, spread, link, ruined, masks) in FRAME_SCENARIOS.items():
        changed = rng.beta(2, 2 / share - 2, frames)
        rates = rng.normal(mean + link * (changed - changed.mean()) / changed.std(), spread)
        rates[: round(ruined * frames)] = -1
        gains = changed * rates.clip(-1, 1)
        yield Target(f"frames: {name}", frame_design(changed), gains, masks, masks)


def simulate(target: Target, draws: int) -> dict[str, float]:
    """`settled` is the share of unclear draws that are right after the labels they ask for."""
    design, gains, rng = target.design, target.gains, np.random.default_rng(0)
    truth = gains.mean()
    right = "better" if truth > 0 else "worse" if truth < 0 else "unclear"
    outcomes, settled = [], []
    for seed in range(draws):
        order = design.order(seed)
        rows = rng.permutation(order[: target.drawn])
        waiting, rows = np.r_[rows[target.filled :], order[target.drawn :]], rows[: target.filled]
        first = last = estimate_change(design, rows, gains[rows])
        if first.verdict == "unclear":
            rows = np.r_[rows, waiting[: labels_to_settle(design, rows, gains[rows]) or 0]]
            last = estimate_change(design, rows, gains[rows])
            settled.append(last.verdict == right)
        covered = [change.low - 1e-9 <= truth <= change.high + 1e-9 for change in (first, last)]
        wrong = first.verdict not in (right, "unclear")
        outcomes.append([first.verdict == right, wrong, (first.high - first.low) / 2, *covered])
    names = ["right", "wrong", "half width", "coverage", "coverage after more"]
    return {
        "changed": design.changed.mean(),
        "change": truth,
        **dict(zip(names, np.mean(outcomes, axis=0), strict=True)),
        "settled": np.mean(settled) if settled else np.nan,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=2000)
    options = parser.parse_args()
    targets = list(synthetic_targets())
    results = pd.DataFrame.from_dict(
        {target.name: simulate(target, options.draws) for target in targets}, orient="index"
    )
    print(results.to_string(float_format="{:.1%}".format, na_rep="-"))
    coverage = results["coverage"]
    print(f"\nCoverage: {coverage.mean():.1%} on average, {coverage.min():.1%} at least")
    fifty = np.array([target.filled == IMAGES for target in targets])
    right = results["right"][fifty & (results["change"].abs() >= LARGE_CHANGE)]
    if len(right):
        print(
            f"Right verdict from {IMAGES} labels where accuracy moved by 10 points or more: "
            f"{right.mean():.1%} of draws, and 90% or more in {(right >= 0.9).sum()} of "
            f"{len(right)} targets"
        )


if __name__ == "__main__":
    main()
