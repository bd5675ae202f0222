"""Fifty labels: beside a refitted head, with mistakes, with other methods, and on many images.

The data set's own labels stand in for a user's. WORK may be the --cache of `fieldfit bench`.
"""

import time
from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import torch
from harness import Bench
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor
from torch.nn.functional import one_hot

import fieldfit
from fieldfit._assess.verdict import Comparison, Predicted
from fieldfit._bench.budgets import ImageRounds
from fieldfit._bench.materials import Materials
from fieldfit._bench.pairs import pair_tasks
from fieldfit._bench.protocol import Protocol
from fieldfit._bench.suites import SUITES, Task
from fieldfit._core.contracts import KnownLabels, Outputs
from fieldfit._core.options import InferenceOptions
from fieldfit._methods.auto.neighbours import centred_unit
from fieldfit._methods.auto.spreading import spread_labels
from fieldfit._models.splitting import Split
from fieldfit._tasks.classification.choosing import images_to_label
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


def seconds_to_choose_and_spread(count: int) -> dict[str, float]:
    """On generated clusters."""
    torch.manual_seed(0)
    truth = torch.randint(31, (count,))
    features = torch.randn(31, 640)[truth] + 2 * torch.randn(count, 640)
    logits = 2 * one_hot(truth) + torch.randn(count, 31)
    side = Predicted(None, Outputs(logits, features))
    started = time.process_time()
    chosen = torch.tensor(images_to_label(Comparison(side, side, None, None)))
    middle, nothing = time.process_time(), chosen[:0]
    known = KnownLabels(chosen, truth[chosen], nothing, nothing)
    spread_labels(
        lambda rows: centred_unit(features[rows]), logits.softmax(1), torch.arange(count), known
    )
    return {"choosing": middle - started, "spreading": time.process_time() - middle}


def main() -> None:
    bench, rows = Bench(__doc__), []
    for (materials, task), seed in product(cases(bench), range(3)):
        if cell := bench.cell(f"labels-{task.name}-{seed}", measure, materials, task, seed):
            rows.append(cell | {"task": task.name})
    if rows:
        means = pd.DataFrame(rows).drop(columns="cpu_seconds").groupby("task").mean()
        print((100 * means).round(1).T)
    for count in (10_000, 100_000):
        bench.cell(f"labels-time-{count}", seconds_to_choose_and_spread, count)


if __name__ == "__main__":
    main()
