"""New classes, unknown images, other students, and images beyond the guide's sample.

Source models were trained without fieldfit, and scores are on fresh images. The data set's labels
stand in for a user's. WORK may be the --cache of `fieldfit bench field`.
"""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from harness import Bench, files_in

import fieldfit
from fieldfit._bench.arrays import arrays_of
from fieldfit._bench.materials import Materials
from fieldfit._bench.pairs import pair_tasks
from fieldfit._bench.protocol import TEACHER, Protocol, Row
from fieldfit._bench.suites import Task
from fieldfit._methods.linear import FINAL_PENALTY, logistic_regression
from fieldfit._models.storage import save_model
from fieldfit._runs.run import asked_paths
from fieldfit._tables.labels import NO_CLASS
from fieldfit._tasks.classification.labels import LabelledImages, subset
from fieldfit._tasks.classification.task import Classification
from fieldfit._teacher.evidence import Annotations
from fieldfit._teacher.posterior import fit_teacher
from fieldfit._teacher.selection import groups_of_suspects, images_to_label

NEW = {"waste": "textile", "steel": "roll-mark", "signs": "keep-right"}
LABELS, NEW_LABELS, SAMPLE = 50, 10, 150


def task_of(bench: Bench, name: str) -> tuple[Task, Materials]:
    (task,) = (task for task in pair_tasks(bench.data / "field") if task.name == name)
    protocol = Protocol("field", scores_fresh=True)
    return task, Materials(protocol, [task], bench.data / "field", bench.work, "auto")


def materials(bench: Bench, name: str, seed: int) -> tuple[Any, Any, Any]:
    """The source model, the target and the fresh images."""
    task, made = task_of(bench, name)
    return tuple(part(task, seed) for part in (made.source_model, made.target, made.fresh))


def truth(images: LabelledImages) -> pd.Series:
    """An image of no class has the name of its folder."""
    names = images.listing.names
    own = (name.split("/")[0] for name in names)
    classes = [
        folder if k == NO_CLASS else images.classes[k]
        for k, folder in zip(images.labels, own, strict=True)
    ]
    return pd.Series(classes, names)


def asked(model: fieldfit.Model, target: LabelledImages) -> pd.Series:
    return truth(target)[asked_paths(fieldfit.adapt(model, target.listing, student="guide"))]


def right(model: fieldfit.Model, images: LabelledImages) -> pd.Series:
    return fieldfit.predict(model, images.listing).set_index("path")["label"] == truth(images)


def new_class(bench: Bench, pair: str, seed: int) -> dict[str, float]:
    """The old class that the model knows best is taken out of the target, and must stay known."""
    model, target, fresh = materials(bench, f"{pair}-plain-unknown", seed)
    classes, before = truth(target), right(model, target)
    common = classes[classes.isin(model.classes) & (classes.map(classes.value_counts()) >= 20)]
    absent = before.groupby(common).mean().idxmax()
    shown = classes.isin({*model.classes, NEW[pair]} - {absent})
    hidden, target = (subset(target, np.flatnonzero(rows)) for rows in (classes == absent, shown))
    old, classes = asked(model, target), truth(target)
    new = classes[classes == NEW[pair]].sample(NEW_LABELS, random_state=seed)
    labels = dict(old[old != NEW[pair]][: LABELS - NEW_LABELS]) | dict(new)
    run = fieldfit.adapt(model, target.listing, labels=labels, add_classes=NEW[pair], seed=seed)
    (was, now), classes = (right(each, fresh) for each in (model, run.model)), truth(fresh)
    others = classes.isin({*model.classes} - {absent})
    return {
        "new": now[classes == NEW[pair]].mean(),
        "old, before": was[others].mean(),
        "old, after": now[others].mean(),
        "absent, before": right(model, hidden).mean(),
        "absent, after": right(run.model, hidden).mean(),
    }


def unknown(bench: Bench, pair: str, seed: int, student: str) -> dict[str, float]:
    model, target, fresh = materials(bench, f"{pair}-plain-unknown", seed)
    labels = asked(model, target)
    labels = dict(labels.where(labels.isin(model.classes), "none"))
    run = fieldfit.adapt(model, target.listing, labels=labels, student=student, seed=seed)
    scores = Classification().evaluate(run.model, fresh).summary()
    return {name: scores[name] for name in ("accuracy", "auroc")}


def other_student(bench: Bench, pair: str, seed: int, student: str) -> dict[str, float]:
    model, target, fresh = materials(bench, f"{pair}-plain", seed)
    labels, started = dict(asked(model, target)), time.process_time()
    run = fieldfit.adapt(model, target.listing, labels=labels, student=student, seed=seed)
    return {"seconds": time.process_time() - started, "accuracy": right(run.model, fresh).mean()}


def beyond(bench: Bench, pair: str, seed: int, further: int) -> dict[str, float]:
    """The guide's sample is scaled down, and `further` times as many images teach too."""
    model, target, fresh = materials(bench, f"{pair}-plain", seed)
    with (
        patch.object(Classification, "most_guided", lambda *_: SAMPLE),
        patch("fieldfit._pipelines.students.teaching._MOST_FURTHER", further),
    ):
        run = fieldfit.adapt(model, target.listing, labels=dict(asked(model, target)), seed=seed)
    return {"accuracy": right(run.model, fresh).mean()}


def guide_head(bench: Bench, pair: str, seed: int) -> dict[str, float]:
    """The head of `--student guide` with 50 labels, on the arrays that `bench` keeps."""
    task, made = task_of(bench, f"{pair}-plain")
    arrays = arrays_of(made, task, Row(TEACHER, TEACHER), seed)
    target, fresh = arrays.sides()
    first = fit_teacher(target, arrays.originals, arrays.evidence)
    rows = torch.tensor(images_to_label(first, groups_of_suspects(first, first.unknown.score)))
    told = replace(arrays.evidence, annotations=Annotations(rows, arrays.truth[rows]))
    labels = fit_teacher(target, arrays.originals, told).probabilities
    slopes, levels = logistic_regression(target.guide, labels, 0 * labels, FINAL_PENALTY)
    said = (fresh.guide @ slopes + levels).argmax(1)
    return {"accuracy": float((said == arrays.truth[arrays.adapted :]).float().mean())}


def guide_time(bench: Bench) -> dict[str, float]:
    """CPU seconds of the whole command on all of `waste`, with no cache, beside a bare script."""

    def seconds(*words: object) -> float:
        started = sum(os.times()[2:4])
        subprocess.run([sys.executable, *map(str, words)], check=True, capture_output=True)
        return sum(os.times()[2:4]) - started

    model, images = materials(bench, "waste-plain", 0)[0], bench.data / "field/waste/target"
    files = [file.relative_to(images) for file in files_in(images)][::14]
    with tempfile.TemporaryDirectory() as scratch:
        save_model(model, (folder := Path(scratch)) / "model")
        table = pd.DataFrame({"path": files, "label": [file.parent.name for file in files]})
        table.to_csv(folder / "labels.csv", index=False)
        options = "--labels", folder / "labels.csv", "--student", "guide", "--no-cache"
        own = seconds(
            "-m", "fieldfit", "adapt", folder / "model", images, *options, "--out", folder / "run"
        )
    bare = seconds(Path(__file__).with_name("bare_guide.py"), images)
    return {"command": own, "bare": bare, "ratio": own / bare}


def main() -> None:
    bench = Bench(__doc__, seeds=1)
    bench.cell("guide-time", guide_time, bench)
    for pair, seed in product(("blood", "plants", "signs", "solar", "steel", "waste"), range(3)):
        bench.cell(f"guide-head {pair} {seed}", guide_head, bench, pair, seed)
    for seed in range(bench.arguments.seeds):
        for pair in NEW:
            bench.cell(f"new-class {pair} {seed}", new_class, bench, pair, seed)
        for pair in ("waste", "plants"):
            for student in ("same", "guide"):
                bench.cell(f"unknown {pair} {student} {seed}", unknown, bench, pair, seed, student)
        small = "mobilenetv3_small_100.lamb_in1k"
        bench.cell(f"student waste {seed}", other_student, bench, "waste", seed, small)
        for further in (0, 3):
            bench.cell(f"beyond waste {further} {seed}", beyond, bench, "waste", seed, further)


if __name__ == "__main__":
    main()
