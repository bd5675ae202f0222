"""Fifty labels: beside a refitted head, with mistakes, and with other methods.

The data set's own labels stand in for a user's. WORK may be the --cache of `fieldfit bench`.
"""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from harness import Bench
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor

import fieldfit
from fieldfit._bench.budgets import ImageRounds
from fieldfit._bench.materials import Materials
from fieldfit._bench.pairs import pair_tasks
from fieldfit._bench.protocol import Protocol
from fieldfit._bench.suites import SUITES, Task
from fieldfit._core.contracts import Outputs
from fieldfit._core.options import InferenceOptions
from fieldfit._models.splitting import Split
from fieldfit._tasks.classification.labels import LabelledImages, subset
from fieldfit._tasks.registry import place_model

LABELS, DRAWS, SKETCHES, FRESH_SKETCHES = 50, 5, 600, 400


def cases(bench: Bench) -> Iterator[tuple[Materials, Task]]:
    sketch = [task for task in SUITES["pacs"].tasks if task.name == "P-S"]
    for suite, folder, tasks in (
        ("field", bench.data / "field", pair_tasks(bench.data / "field")),
        ("pacs", bench.data, sketch),
    ):
        protocol = Protocol(suite, None, True, scores_fresh=suite == "field")
        materials = Materials(protocol, tasks, folder, bench.work, "auto")
        yield from ((materials, task) for task in tasks if not task.plain)


def measure(materials: Materials, task: Task, seed: int) -> dict[str, float]:
    model, target = materials.source_model(task, seed), materials.target(task, seed)
    fresh, random = materials.fresh(task, seed), np.random.default_rng(seed)
    if fresh is None:
        order = random.permutation(len(target.labels))
        fresh = subset(target, order[SKETCHES : SKETCHES + FRESH_SKETCHES])
        target = subset(target, order[:SKETCHES])
    adapting = partial(fieldfit.adapt, model, target.listing, seed=seed, freeze_backbone=True)
    rounds = ImageRounds(adapting, target)
    chosen = rounds.labels(LABELS)
    mistaken = dict(chosen)
    for path in random.choice(list(chosen), LABELS // 10, replace=False):
        mistaken[path] = random.choice([name for name in target.classes if name != chosen[path]])
    unguided = ImageRounds(partial(adapting, guide="none"), target).labels(LABELS)

    result = refitted_head(model, target, fresh, random)
    result["source"] = rounds.accuracy(rounds.run([]), chosen, "source_label")
    for name, labels, options in (
        ("no labels", {}, {}),
        ("auto", chosen, {}),
        ("a tenth wrong", mistaken, {}),
        ("guide none", unguided, {"guide": "none"}),
        ("shot", chosen, {"method": "shot"}),
    ):
        run = adapting(labels=labels or None, **options)
        result[name] = rounds.accuracy(run, labels or chosen)
        unseen, truth = outputs(run.model, fresh)
        result[f"{name}, fresh"] = float((unseen.logits.argmax(1) == truth).float().mean())
        result[f"{name}, better"] = float(run.verdict == "better")
        result[f"{name}, worse"] = float(run.verdict == "worse")
    return result


def outputs(model: fieldfit.Model, images: LabelledImages) -> tuple[Outputs, Tensor]:
    domain = place_model(model, InferenceOptions()).read_labelled(model, images, Split.FEATURES)
    return domain.outputs(model), domain.strata()


def refitted_head(
    model: fieldfit.Model,
    target: LabelledImages,
    fresh: LabelledImages,
    random: np.random.Generator,
) -> dict[str, float]:
    """Logistic regression on what the head reads, from random labels."""
    (seen, truth), (unseen, fresh_truth) = outputs(model, target), outputs(model, fresh)
    scores = []
    for _ in range(DRAWS):
        given, rest = np.split(random.permutation(len(truth)), [LABELS])
        head = make_pipeline(StandardScaler(), LogisticRegression(max_iter=2000))
        head.fit(seen.features[given], truth[given])
        pairs = (seen.features[rest], truth[rest]), (unseen.features, fresh_truth)
        scores.append([head.score(*pair) for pair in pairs])
    own, on_fresh = np.mean(scores, 0).tolist()
    source = float((unseen.logits.argmax(1) == fresh_truth).float().mean())
    return {"refitted head": own, "refitted head, fresh": on_fresh, "source, fresh": source}


def main() -> None:
    bench, rows = Bench(__doc__), []
    for (materials, task), seed in product(cases(bench), range(3)):
        if cell := bench.cell(f"labels-{task.name}-{seed}", measure, materials, task, seed):
            rows.append(cell | {"task": task.name})
    if rows:
        means = pd.DataFrame(rows).drop(columns="cpu_seconds").groupby("task").mean()
        print((100 * means).round(1).T)


if __name__ == "__main__":
    main()
