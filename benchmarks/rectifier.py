"""Time the rectifier beside the whole 0-1 programme in `scipy.optimize.milp`.

    OMP_NUM_THREADS=1 python benchmarks/rectifier.py [--compare [PRIOR ...]] [--limit SECONDS]

Times are CPU seconds, so that other load on the machine hardly moves the ratios.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.special import softmax

from fieldfit._priors import Prior, read_prior, rectify_labels

Result = TypeVar("Result")
PRIORS = {"UB(0)": ("count", 0.0), "UB(0.1)": ("count", 0.1), "BR": ("rank", 0.0)}
SCORES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "ordinary": lambda logits: softmax(logits, axis=1),
    "flat": lambda logits: softmax(logits / 10, axis=1),
    "saturated": lambda logits: softmax(logits * 30, axis=1).astype(np.float32),
    "one decimal": lambda logits: softmax(logits, axis=1).round(1),
}
ALONE = [
    (4365, 65, "ordinary", list(PRIORS)),
    *((n, 10, "ordinary", ["UB(0)", "UB(0.1)"]) for n in (100_000, 300_000, 1_000_000)),
    *((4365, 65, kind, ["UB(0)", "BR"]) for kind in ("flat", "saturated", "one decimal")),
    *((60_000, 10, kind, ["UB(0)", "BR"]) for kind in ("flat", "saturated", "one decimal")),
]


def problem(n: int, classes: int, kind: str, name: str) -> tuple[np.ndarray, pd.DataFrame, Prior]:
    """A noisy classifier that favours some classes, and the oracle prior of its samples."""
    rng = np.random.default_rng(0)
    truth = rng.choice(classes, n, p=rng.dirichlet(np.full(classes, 5.0)))
    logits = rng.normal(size=(n, classes)) + 0.5 * rng.normal(size=classes)
    logits[np.arange(n), truth] += 2.5
    counts = pd.Series(np.bincount(truth, minlength=classes))
    column, tolerance = PRIORS[name]
    values = counts if column == "count" else counts.rank(method="first", ascending=False)
    table = pd.DataFrame({"class": [f"c{index}" for index in range(classes)], column: values})
    return SCORES[kind](logits), table, read_prior(table, list(table["class"]), tolerance)


def timed(work: Callable[..., Result], *arguments: object, repeats: int) -> tuple[Result, float]:
    """The result, and the median CPU time of this process and its children."""

    def clock() -> float:
        return time.process_time() + os.times().children_user + os.times().children_system

    seconds = []
    for _ in range(repeats):
        start = clock()
        result = work(*arguments)
        seconds.append(clock() - start)
    return result, statistics.median(seconds)


def whole_programme(scores: np.ndarray, prior: Prior, limit: float) -> float | None:
    """The optimum, or None where the time limit comes first."""
    n, classes = scores.shape
    counts = sparse.kron(np.ones((1, n)), sparse.eye(classes), format="csr")
    rules = [LinearConstraint(sparse.kron(sparse.eye(n), np.ones((1, classes))), 1, 1)]
    if prior.orders:
        commoner, rarer = np.transpose(prior.orders)
        rules.append(LinearConstraint(counts[commoner] - counts[rarer], lb=0))
    else:
        rules.append(LinearConstraint(counts, *prior.count_bounds(n)))
    result = milp(
        -scores.ravel(),
        integrality=1,
        bounds=Bounds(0, 1),
        constraints=rules,
        options={"mip_rel_gap": 0, "time_limit": limit},  # the default gap is not the optimum
    )
    return float(-result.fun) if result.success else None


def time_command(scores: np.ndarray, table: pd.DataFrame, tolerance: float) -> tuple[float, float]:
    """The total score of the command's labels, and its time, start-up included."""
    frame = pd.DataFrame(scores, columns=list(table["class"]))
    with tempfile.TemporaryDirectory() as folder:
        given, prior, out = (Path(folder, f"{name}.csv") for name in ("scores", "prior", "out"))
        frame.to_csv(given, index_label="id")
        table.to_csv(prior, index=False)
        command = [sys.executable, "-m", "fieldfit", "rectify", str(given), "--prior", str(prior)]
        command += ["--tolerance", str(tolerance), "--out", str(out), "--overwrite"]
        _, seconds = timed(
            lambda: subprocess.run(command, check=True, capture_output=True), repeats=3
        )
        return total(scores, frame.columns.get_indexer(pd.read_csv(out)["label"])), seconds


def total(scores: np.ndarray, labels: np.ndarray) -> float:
    return float(scores[np.arange(len(scores)), labels].sum())


def compare(name: str, limit: float) -> str:
    scores, table, prior = problem(2817, 31, "ordinary", name)
    result, ours = timed(rectify_labels, scores, prior, repeats=3)
    command_total, command = time_command(scores, table, PRIORS[name][1])
    optimum, baseline = timed(whole_programme, scores, prior, limit, repeats=1)
    reached = min(total(scores, result.labels), command_total)
    over, shortfall = ("> ", "no answer") if optimum is None else ("", f"{optimum - reached:.1g}")
    return (
        f"| {name} | {over}{baseline:.1f} s | {ours:.3f} s, {over}{baseline / ours:.0f}× "
        f"| {command:.2f} s, {over}{baseline / command:.0f}× | {shortfall} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compare", nargs="*", choices=PRIORS, default=list(PRIORS))
    parser.add_argument("--limit", type=float, default=600, help="seconds for each run of milp")
    parser.add_argument("--first", type=int, help="solve only so many of the larger problems")
    options = parser.parse_args()
    print("| 2,817 × 31 | `milp` | Rectifier | Whole command | Below `milp`'s total by |")
    print("|---|---|---|---|---|")
    for name in options.compare:
        print(compare(name, options.limit), flush=True)
    print("\n| Size | Scores | Time (and gap, where not proved best) |\n|---|---|---|")
    for n, classes, kind, names in ALONE[: options.first]:
        cells = []
        for name in names:
            scores, _, prior = problem(n, classes, kind, name)
            result, seconds = timed(rectify_labels, scores, prior, repeats=1)
            gap = f" (gap {result.gap:.2g})" if result.gap else ""
            cells.append(f"{name} {seconds:.2f} s{gap}")
        print(f"| {n:,} × {classes} | {kind} | {'; '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
