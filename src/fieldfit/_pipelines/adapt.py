"""The work of `adapt`: check and read the input, train, assess the result, and write the run."""

import copy
import json
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from pandas import DataFrame

from fieldfit._assess.verdict import Comparison, Predicted, Verdict, keeping_source
from fieldfit._check.sample import draw_check_sample
from fieldfit._core.contracts import Recipe, Setup
from fieldfit._core.errors import InputError, listed
from fieldfit._core.files import write_json
from fieldfit._core.options import AdaptOptions, ModelRequest
from fieldfit._core.output_folder import OutputFolder
from fieldfit._core.progress import log
from fieldfit._core.validation import dumped
from fieldfit._data.listing import Listing
from fieldfit._engine.devices import explaining_memory_errors
from fieldfit._engine.history import Diverged, History
from fieldfit._engine.job import Job, LabelledStream
from fieldfit._engine.loop import fit
from fieldfit._engine.ranks import leave_group
from fieldfit._features.guide import Guides
from fieldfit._methods.auto.constants import LARGE_CLASS
from fieldfit._methods.registry import make_recipe
from fieldfit._models.loading import load_model
from fieldfit._models.model import Model, readout_of, weights_digest, with_readout
from fieldfit._models.networks.building import is_digit_network
from fieldfit._models.splitting import Split, make_learner
from fieldfit._models.storage import save_model
from fieldfit._pipelines.forecast import announcing_time, forecast
from fieldfit._pipelines.preparing import begin, fitted_recipe
from fieldfit._priors import Prior, read_prior
from fieldfit._runs.record import RunRecord, RunSettings, training_settings, versions
from fieldfit._runs.run import Run, read_run
from fieldfit._tables import write_table
from fieldfit._tasks.base import BaseTask, Domain
from fieldfit._tasks.registry import place_model


@dataclass(frozen=True)
class _Plan:
    """The accepted input. Nothing slow has run yet but the reading of images."""

    model: Model
    split: Split
    recipe: Recipe
    prior: Prior | None
    target: Domain
    source: Domain | None
    options: AdaptOptions
    settings: RunSettings


@dataclass(frozen=True)
class _Result:
    before: Predicted
    after: Predicted
    verdict: Verdict
    choices: dict[str, Any]


@explaining_memory_errors()
def adapt(
    request: ModelRequest, images: Listing, options: AdaptOptions, folder: OutputFolder | None
) -> Run:
    """Without a `folder`, nothing is written."""
    plan = _plan(request, images, options)
    if folder is not None and not begin(folder, _identity(plan)):
        return read_run(folder.path, plan.model.network)
    before = Predicted(plan.model, plan.target.outputs(plan.model))
    try:
        after, history = _train(plan, before, folder.checkpoint if folder else None)
    except Diverged:
        if folder is not None:
            folder.discard()  # a resumed run would diverge again
        raise
    result = _assess(plan, before, after)
    leave_group()
    table = plan.target.run_table(before, result.after, folder.staging if folder else None)
    if folder is not None:
        _write(folder.staging, plan, result, history, table)
        folder.commit()
    path = folder.path if folder else None
    return Run(path, result.after.model, table, **asdict(result.verdict))


def _plan(request: ModelRequest, images: Listing, options: AdaptOptions) -> _Plan:
    model, split = load_model(request), Split.of(options.training)
    task = place_model(model, options.inference, split)
    prior = None
    if options.prior is not None:
        prior = read_prior(options.prior, model.classes, options.tolerance)

    guides, frozen = Guides(model, task, images), split is not Split.INPUT
    setup = Setup(task, model.classes, prior, is_digit_network(model), frozen, guides)
    method = options.method or _default_method(task, options)
    name, method_settings, recipe = make_recipe(method, setup, options.settings)
    _check_source(name, recipe, task, options.source is not None, bool(guides.loaded))
    recipe = fitted_recipe(recipe, model, task, options.training, len(images.names))

    labelled, trains_on_source = None, "source" in recipe.views
    if options.source is not None:
        per_class = None if trains_on_source else LARGE_CLASS
        labelled = task.list_labelled(options.source, model.classes, "train", per_class)
    networks = list(guides.loaded.values())
    estimate = partial(forecast, model, task, networks, recipe, images, options.training)
    with announcing_time(model, estimate):
        source_split = split if trains_on_source else Split.INPUT  # a guide reads pixels
        source = None if labelled is None else task.read_labelled(model, labelled, source_split)
        target = task.read(model, images, split)
        if prior is not None:
            target.check_prior(prior)

    calibrates = options.method is None or name == "auto"
    settings = RunSettings(
        name,
        method_settings,
        list(guides.loaded),
        None if prior is None else prior.to_json(),
        training_settings(options.training, recipe.schedule),
        calibrates if options.calibrate is None else options.calibrate,
        options.inference.test_scales,
        options.inference.test_flip,
        model.preprocessing,
    )
    return _Plan(model, split, recipe, prior, target, source, options, settings)


def _default_method(task: BaseTask, options: AdaptOptions) -> str:
    if options.source is None:
        return "auto"
    # With --source, any setting but the guide is one of crst-ebm's.
    method = task.source_methods[0] if set(options.settings) <= {"guide"} else "crst-ebm"
    if method != "auto":
        log.info("Using crst-ebm, the default with --source for a segmenter or with --set.")
    return method


def _check_source(method: str, recipe: Recipe, task: BaseTask, given: bool, guided: bool) -> None:
    if "source" in recipe.views and not given:
        raise InputError(
            f"--method {method} trains on the labelled source images too. Add --source, or use a "
            f"method that needs none: {task.source_free_methods}."
        )
    if "source" in recipe.views or not given:
        return
    if method not in task.source_methods:
        raise InputError(
            f"--method {method} uses no source images. Drop --source, or use one of "
            f"{listed(task.source_methods)}."
        )
    if not guided:
        log.warning(
            "Without a guide, auto has no use for --source. --method crst-ebm trains on it."
        )


def _identity(plan: _Plan) -> dict[str, Any]:
    """All that a resumed run must share with its first part."""
    model = weights_digest(plan.model.network, json.dumps(plan.model.classes))
    inputs = {"set of images": plan.target.cache.digest, "model": model}
    if plan.source is not None:
        inputs["source set"] = plan.source.cache.digest + plan.source.labels_digest
    return plan.settings.to_json(flat=True) | inputs


def _train(plan: _Plan, before: Predicted, checkpoint: Path | None) -> tuple[Predicted, History]:
    target, recipe, options = plan.target, plan.recipe, plan.options.training
    labelled = {}
    if plan.source is not None:
        every = torch.arange(len(plan.source.cache))
        labelled["source"] = LabelledStream(plan.source.stream, every, foreign=True)
    learner = make_learner(copy.deepcopy(plan.model), plan.split, before.outputs)
    job = Job(learner, target.task, recipe, target.stream, labelled, options.seed, options.bfloat16)
    history = fit(job, checkpoint)
    model = learner.finished(recipe.gamma)
    declined = recipe.schedule.epochs and not history  # the labeller decided against training
    return Predicted(model, before.outputs if declined else target.outputs(model)), history


def _assess(plan: _Plan, before: Predicted, after: Predicted) -> _Result:
    """Judge the run, keep the source model if the guard says so, and calibrate."""
    labeller = plan.recipe.labeller
    found = plan.target.assess(Comparison(before, after, plan.prior, labeller))
    verdict, readout, choices = found.verdict, found.readout, labeller.choices() if labeller else {}
    if found.evidence is not None:
        choices["evidence"] = dumped(found.evidence)
    if found.held_out is not None:
        choices["held_out"] = found.held_out._asdict()
    if plan.recipe.guarded:
        kept = keeping_source(found)
        choices["kept_source"] = kept is not None
        if kept is not None:
            after, verdict, readout = before, kept, found.source_readout
    if plan.settings.calibrate:
        after = after._replace(model=with_readout(after.model, readout))
    return _Result(before, after, verdict, choices)


def _write(folder: Path, plan: _Plan, result: _Result, history: History, table: DataFrame) -> None:
    model = result.after.model
    save_model(model, folder / "model")
    write_table(table, folder / "predictions.csv")
    to_check, design = draw_check_sample(table, model.task, plan.options.training.seed)
    write_table(to_check, folder / "to-check.csv")
    record = RunRecord(
        task=model.task,
        **asdict(result.verdict),
        calibrated=readout_of(model).calibrated,
        command=plan.options.command,
        settings=plan.settings,
        choices=result.choices,
        versions=versions(),
        history=history,
        skipped=plan.target.cache.skipped_json(),
        check=design,
    ).to_json()
    write_json(folder / "run.json", record)
    try:
        from fieldfit._pipelines.run_report import write_run_report

        write_run_report(
            folder, plan.target, result.before, result.after, table, record, plan.prior
        )
    except Exception as error:  # whatever the cause, a report must not cost the model
        log.warning("The report could not be made (%r). The rest of the run is whole.", error)
