"""The work of `bench`. Each cell (a method on one task with one seed) is a file, so it resumes."""

import hashlib
import time
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from pandas import DataFrame

from fieldfit._api.training import adapt
from fieldfit._bench.arrays import arrays_of, probe_scores, teacher_scores
from fieldfit._bench.domains import Cut
from fieldfit._bench.materials import Materials
from fieldfit._bench.plain import fine_tune_segmenter
from fieldfit._bench.plots import draw_plots, is_main_row
from fieldfit._bench.protocol import NO_PRIOR, PROBE, SOURCE, TUNING, Protocol, Row, takes_source
from fieldfit._bench.shapes import prior_options, wrong_counts
from fieldfit._bench.suites import SUITES, Task
from fieldfit._bench.tables import markdown, summarise
from fieldfit._core.errors import InputError
from fieldfit._core.files import atomic_file, check_writable, read_json, read_versioned, write_json
from fieldfit._core.options import InferenceOptions
from fieldfit._core.progress import log
from fieldfit._engine.batch_norm import batch_norms
from fieldfit._engine.history import Diverged
from fieldfit._features.store import sharing_features
from fieldfit._models.model import Model, Readout, readout_of
from fieldfit._models.splitting import Split
from fieldfit._priors import read_prior
from fieldfit._tables import write_table
from fieldfit._tasks.registry import place_model
from fieldfit._web.embedding import flattened

READOUTS = ("p", "q", "own")
_OPEN_SET = ("auroc", "h_score")
_MOST_POINTS = 500
FORMAT_VERSION = 1
_DESCRIPTION = "bench.json"


def fill_cells(
    out: Path,
    materials: Materials,
    tasks: Sequence[Task],
    rows: Mapping[str, Sequence[Row]],
    seeds: Sequence[int],
    overwrite: bool,
) -> list[str]:
    """A cell that diverges does not hold up the others. Their messages are returned."""
    cells = [(seed, task, row) for seed, task in product(seeds, tasks) for row in rows[task.name]]
    diverged = []
    materials.cache.mkdir(parents=True, exist_ok=True)
    with sharing_features(materials.cache):
        for done, (seed, task, row) in enumerate(cells, start=1):
            file = cell_file(out, task.name, row.name, row.prior, seed)
            if file.exists() and not overwrite:
                continue
            name = f"{task.name}, {row.name}, oracle prior {row.prior}, seed {seed}"
            first = (task, seed) == (tasks[0], min(seeds))
            pictured = first and not task.unknown and is_main_row(row.name, row.prior)
            shares = any(each.budget and each.label == row.label for each in rows[task.name])
            try:
                cell = measure(materials, task, row, seed, pictured, shares)
            except Diverged as error:
                diverged.append(f"{name}: {error}")
                continue
            if cell is None:
                log.warning(f"{name} is left out: it needs a guide, and a label of some class.")
                continue
            write_json(file, cell)
            score = 100 * cell[materials.protocol.kind(task).metric[0]]
            log.info("Cell %d of %d: %s: %.1f%%", done, len(cells), name, score)
    return diverged


def write_results(out: Path, protocol: Protocol) -> DataFrame:
    """Of all cells in the folder, those of earlier calls too."""
    cells = stored_cells(out)
    table = summarise(cells, protocol.suite)
    write_table(table.round(4).rename(columns={"prior": "oracle_prior"}), out / "results.csv")
    with atomic_file(out / "results.md") as scratch:
        scratch.write_text(markdown(table, cells, protocol), encoding="utf-8")
    draw_plots(out, cells, table, SUITES[protocol.suite].gamma)
    return table.rename(columns={"prior": "oracle_prior"})


def measure(
    materials: Materials, task: Task, row: Row, seed: int, pictured: bool, shares: bool
) -> dict[str, Any] | None:
    """With `pictured`, the cell keeps a t-SNE. A row that `shares` its runs has budgets too."""
    model = materials.source_model(task, seed)
    cell: dict[str, Any] = {
        "task": task.name,
        "method": row.name,
        "prior": row.prior,
        "seed": seed,
    }
    if digest := materials.digest(task):
        cell["digest"] = digest
    gamma, labels = SUITES[materials.protocol.suite].gamma, list[str]()
    if row.on_arrays:
        found = _from_arrays(materials, task, row, seed)
        return found and cell | found | ({"budget": row.budget} if row.budget else {})
    # Without BatchNorm, that baseline changes nothing.
    if row.method != SOURCE and not (row.baseline and not batch_norms(model.network)):
        target, options = materials.target(task, seed), materials.protocol.adapting(row, task)
        options |= _oracle_prior(materials, task, row, seed)
        if takes_source(materials.protocol, row, task):
            options["source"] = materials.source(task, seed)
        images = target if isinstance(target, Path) else target.listing  # which holds no label
        asking = Row("auto", "auto", row.prior) if row.method == TUNING else row
        options["method"] = asking.method
        adapting = partial(adapt, model, images, seed=seed, device=materials.device, **options)
        rounds = materials.rounds(task, seed, asking, adapting) if shares else None
        started = time.perf_counter()
        labels = rounds.asked(row.budget) if rounds else []
        if rounds and row.method == TUNING:
            tuned = fine_tune_segmenter(model, rounds.given(labels), seed, materials.device)
            return (
                cell
                | {"budget": row.budget}
                | _scored(materials, task, seed, tuned, gamma, False, labels)
            )
        run = rounds.run(labels) if rounds else adapting()
        cell |= {
            "seconds": time.perf_counter() - started,
            "verdict": run.verdict,
            "reasons": run.reasons,
        }
        if run.estimate is not None:
            cell |= {"estimate": run.estimate, "next_steps": run.next_steps}
        if row.budget:
            cell |= {"budget": row.budget, "labels": len(labels)}
        if rounds and row.budget and not task.test:  # the other rows score more images
            cell |= rounds.changes(labels)
        model, gamma = run.model, float(options["settings"].get("gamma", gamma))
    return cell | _scored(materials, task, seed, model, gamma, pictured, labels)


def _scored(
    materials: Materials,
    task: Task,
    seed: int,
    model: Model,
    gamma: float,
    pictured: bool,
    labels: Sequence[str],
) -> dict[str, Any]:
    cell: dict[str, Any] = {}
    split = Split.FEATURES if materials.protocol.frozen(task) else Split.INPUT
    scores = partial(_scores, materials, model, split, gamma)
    if (fresh := materials.fresh(task, seed)) is not None:
        unseen = scores(fresh, pictured=False)
        cell |= {"fresh_accuracy": unseen["accuracy"], "fresh_ece": unseen["ece_own"]}
        cell |= {
            f"fresh_{name}": unseen[name]
            for name in (*_OPEN_SET, "balanced_accuracy", "miou")
            if name in unseen
        }
    return cell | scores(materials.test(task, seed), pictured, () if task.test else labels)


def _oracle_prior(materials: Materials, task: Task, row: Row, seed: int) -> dict[str, Any]:
    """The keywords of `adapt` that give the row's prior."""
    if row.prior == NO_PRIOR:
        return {}
    model, kind = materials.source_model(task, seed), materials.protocol.kind(task)
    counts = wrong_counts(len(model.classes), seed)
    if not task.wrong_prior:
        labelled = kind.list_labelled(materials.target(task, seed), model.classes, "train")
        counts = kind.read_labelled(model, labelled).class_counts()
    return prior_options(row.prior, counts, model.classes)


def _from_arrays(materials: Materials, task: Task, row: Row, seed: int) -> dict[str, Any] | None:
    model, arrays = materials.source_model(task, seed), arrays_of(materials, task, row, seed)
    if row.method == PROBE:
        return probe_scores(arrays, model, row.budget, seed)
    prior = None
    if given := _oracle_prior(materials, task, row, seed):
        prior = read_prior(given["prior"], model.classes, given.get("tolerance", 0.0))
    return teacher_scores(arrays, model, prior, row.budget)


def _scores(
    materials: Materials,
    model: Model,
    split: Split,
    gamma: float,
    test: Cut,
    pictured: bool,
    taught: Container[str] = (),
) -> dict[str, Any]:
    task = place_model(model, InferenceOptions(materials.device, **materials.protocol.testing()))
    domain = task.read_labelled(model, task.list_labelled(test, model.classes, "val"), split)
    scored = [index for index, name in enumerate(domain.cache.names) if name not in taught]
    cards = domain.score(model, [Readout(), Readout(gamma=gamma), readout_of(model)], scored)
    scores: dict[str, Any] = {"reliability": {}}
    for name, card in zip(READOUTS, cards, strict=True):
        summary = card.summary()
        scores |= {f"{measure}_{name}": summary[measure] for measure in ("ece", "nll")}
        scores["reliability"][name] = card.reliability()
    plain = ("accuracy", "balanced_accuracy", "miou", "iou", *_OPEN_SET)
    scores |= {name: summary[name] for name in plain if name in summary}
    if pictured and (features := domain.outputs(model).features) is not None:
        points = flattened(features[:_MOST_POINTS].numpy())  # the cache's order is random
        scores["tsne"] = np.c_[points.round(3), domain.strata().numpy()[:_MOST_POINTS]].tolist()
    return scores


def continued(out: Path, protocol: Protocol) -> Protocol:
    """The protocol to write to `out` by. A table begun without fresh images stays without."""
    check_writable(out / _DESCRIPTION)
    if not (out / _DESCRIPTION).exists():
        if any(out.glob("[!.]*")):
            raise InputError(f"{out} holds files that bench did not write. Choose another --out.")
        return protocol
    stored = {"scores_fresh": False} | read_versioned(out / _DESCRIPTION, FORMAT_VERSION)
    if not _cell_files(out):
        return protocol
    protocol = replace(protocol, scores_fresh=stored["scores_fresh"])
    for name, value in asdict(protocol).items():
        if stored.get(name) != value:
            raise InputError(
                f"{out} holds a table whose {name.replace('_', '-')} is {stored.get(name)}, not "
                f"{value}. Repeat its options, or choose another --out."
            )
    return protocol


def check_unchanged(out: Path, digests: Mapping[str, str]) -> None:
    """`digests` are those of the tasks' files now. Cells of other files must not join them."""
    for cell in stored_cells(out):
        if cell["task"] in digests and cell.get("digest") not in (None, digests[cell["task"]]):
            raise InputError(
                f"{out} holds results for '{cell['task']}' that were measured on other images, "
                "labels or weights than it has now. Choose another --out."
            )


@contextmanager
def claimed(out: Path, protocol: Protocol) -> Iterator[None]:
    out.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(out / ".fieldfit.lock").acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"Another bench is writing to {out}. Wait, or choose another --out."
        ) from None
    with lock:
        write_json(out / _DESCRIPTION, {"format_version": FORMAT_VERSION, **asdict(protocol)})
        yield


def cell_file(out: Path, task: str, method: str, prior: str, seed: int) -> Path:
    row = hashlib.sha256(f"{method} {prior}".encode()).hexdigest()[:12]  # a method may be a path
    return out / "cells" / f"{task}-seed{seed}-{row}.json"


def stored_cells(out: Path) -> list[dict[str, Any]]:
    return [read_json(file) for file in _cell_files(out)]


def _cell_files(out: Path) -> list[Path]:
    return sorted((out / "cells").glob("[!.]*.json"))
