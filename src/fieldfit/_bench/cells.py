"""One cell: a row's method on one task with one seed, and its scores."""

import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fieldfit._api.adapt import adapt
from fieldfit._api.options import Running
from fieldfit._api.scene import make_scene, place_model, read_truth
from fieldfit._api.scoring import score_readouts
from fieldfit._bench.domains import Domain
from fieldfit._bench.materials import Materials
from fieldfit._bench.protocol import takes_source
from fieldfit._bench.rows import NO_PRIOR, SOURCE, Row
from fieldfit._bench.shapes import prior_options, wrong_counts
from fieldfit._bench.suites import SUITES, Task
from fieldfit._core.task import SEGMENTATION
from fieldfit._data.labelled import list_with_truth
from fieldfit._models.model import Model, Readout
from fieldfit._report.embedding import flattened

READOUTS = ("p", "q", "own")
_MOST_POINTS = 500


def measure(
    materials: Materials, task: Task, row: Row, seed: int, pictured: bool
) -> dict[str, Any]:
    """With `pictured`, the cell also keeps a t-SNE of its features."""
    model = materials.source_model(task, seed)
    cell: dict[str, Any] = {
        "task": task.name,
        "method": row.label,
        "prior": row.prior,
        "seed": seed,
    }
    if digest := materials.digest(task):
        cell["digest"] = digest
    gamma = SUITES[materials.protocol.suite].gamma
    if row.method != SOURCE:
        target, options = materials.target(task, seed), materials.protocol.adapting(row, task)
        if row.prior != NO_PRIOR:
            wrong = wrong_counts(len(model.classes), seed)
            counts = wrong if task.wrong_prior else _true_counts(model, target)
            options |= prior_options(row.prior, counts, model.classes)
        if takes_source(materials.protocol, row, task, model.task == SEGMENTATION):
            options["source"] = materials.source(task, seed)
        images = target if isinstance(target, Path) else target.listing  # which holds no label
        started = time.perf_counter()
        run = adapt(model, images, seed=seed, device=materials.device, **options)
        cell |= {"seconds": time.perf_counter() - started, "verdict": run.verdict}
        model, gamma = run.model, float(options["settings"].get("gamma", gamma))
    scores = partial(_scores, materials, model, materials.protocol.frozen(task), gamma)
    if (fresh := materials.fresh(task, seed)) is not None:
        unseen = scores(fresh, pictured=False)
        cell |= {"fresh_accuracy": unseen["accuracy"], "fresh_ece": unseen["ece_own"]}
    return cell | scores(materials.test(task, seed), pictured)


def _true_counts(model: Model, target: Domain) -> np.ndarray:
    classes = len(model.classes)
    if not isinstance(target, Path):
        return np.bincount(target.labels, minlength=classes)
    cache, masks = read_truth(model, list_with_truth(target, model.task, model.classes, "train"))
    frames = (np.bincount(np.ravel(masks[i]), minlength=classes) for i in range(len(cache)))
    return np.sum([counts[:classes] for counts in frames], axis=0)


def _scores(
    materials: Materials, model: Model, frozen: bool, gamma: float, test: Domain, pictured: bool
) -> dict[str, Any]:
    protocol, pixels = materials.protocol, model.task == SEGMENTATION
    task = place_model(model, Running(materials.device, **protocol.testing()))
    cache, truth = read_truth(model, list_with_truth(test, task.name, model.classes, "val"))
    scene = make_scene(model, task, cache, frozen)
    cards = score_readouts(model, scene, truth, [Readout(), Readout(gamma=gamma), model._readout])
    scores: dict[str, Any] = {"reliability": {}}
    for name, card in zip(READOUTS, cards, strict=True):
        summary = card.summary(pixels)
        scores |= {f"{measure}_{name}": summary[measure] for measure in ("ece", "nll")}
        scores["reliability"][name] = card.reliability()
    plain = ("accuracy", "balanced_accuracy", "miou", "iou")
    scores |= {name: summary[name] for name in plain if name in summary}
    if pictured and not pixels:
        features = scene.outputs(model).features
        assert features is not None
        points = flattened(features[:_MOST_POINTS].numpy())  # the cache's order is random
        scores["tsne"] = np.c_[points.round(3), np.asarray(truth)[:_MOST_POINTS]].tolist()
    return scores
