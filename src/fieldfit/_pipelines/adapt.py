"""The work of `adapt`: check and read the input, train, assess the result, and write the run."""

import copy
import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from pandas import DataFrame

from fieldfit._assess.verdict import Comparison, Predicted
from fieldfit._check.sample import draw_check_sample
from fieldfit._core.contracts import KnownLabels, Recipe, Setup
from fieldfit._core.errors import InputError, listed
from fieldfit._core.files import write_json
from fieldfit._core.options import AdaptOptions, ModelRequest
from fieldfit._core.output_folder import OutputFolder
from fieldfit._core.progress import log
from fieldfit._data.listing import Listing
from fieldfit._engine.devices import explaining_memory_errors
from fieldfit._engine.history import Diverged, History
from fieldfit._engine.job import Job, LabelledStream
from fieldfit._engine.loop import fit
from fieldfit._engine.ranks import leave_group
from fieldfit._features.guide import Guides
from fieldfit._methods.auto.constants import LARGE_CLASS
from fieldfit._methods.auto.method import AutoLabeller
from fieldfit._methods.auto.strangers import Told
from fieldfit._methods.labelled import IMAGES_IN_A_BATCH, VIEW, with_label_schedule, with_labels
from fieldfit._methods.registry import make_recipe
from fieldfit._models.cutting import cut_model
from fieldfit._models.loading import load_model
from fieldfit._models.model import Model, readout_of, weights_digest
from fieldfit._models.networks.building import is_digit_network
from fieldfit._models.splitting import Split, make_learner
from fieldfit._models.storage import save_model
from fieldfit._pipelines.concluding import Result, conclude
from fieldfit._pipelines.forecast import announcing_time, forecast
from fieldfit._pipelines.labelling import (
    LABELS_FILE,
    known_labels,
    labels_record,
    read_given_labels,
    used_labels,
    write_labelling_page,
)
from fieldfit._pipelines.preparing import begin, fitted_recipe, keep_pixel_range
from fieldfit._priors import Prior, read_prior
from fieldfit._runs.record import RunRecord, RunSettings, training_settings, versions
from fieldfit._runs.run import Run, read_run
from fieldfit._tables import write_table
from fieldfit._tables.class_names import chosen_classes
from fieldfit._tables.descriptions import read_descriptions
from fieldfit._tasks.base import DECIMALS, BaseTask, Domain
from fieldfit._tasks.registry import place_model


@dataclass(frozen=True)
class _Plan:
    """The accepted input. Nothing slow has run yet but the reading of images."""

    model: Model
    split: Split
    recipe: Recipe
    prior: Prior | None
    images: Listing
    target: Domain
    source: Domain | None
    known: KnownLabels | None
    options: AdaptOptions
    settings: RunSettings
    descriptions: dict[str, str]


@explaining_memory_errors()
def adapt(
    request: ModelRequest, images: Listing, options: AdaptOptions, folder: OutputFolder | None
) -> Run:
    """Without a `folder`, nothing is written."""
    plan = _plan(request, images, options)
    if folder is not None and not begin(folder, _identity(plan, request)):
        return read_run(folder.path, plan.model.network)
    before = Predicted(plan.model, plan.target.outputs(plan.model))
    try:
        after, history = _train(plan, before, folder.checkpoint if folder else None)
    except Diverged:
        if folder is not None:
            folder.discard()  # a resumed run would diverge again
        raise
    run = Comparison(before, after, plan.prior, plan.recipe.labeller, plan.known)
    result = conclude(run, plan.target, plan.recipe.guarded, plan.settings.calibrate)
    leave_group()
    table = plan.target.run_table(before, result.after, folder.staging if folder else None)
    if result.strangers is not None:
        unknown = result.strangers.unknown[plan.target.cache.listing_order()]
        table["unknown"] = unknown.double().numpy().round(DECIMALS)
    if folder is not None:
        _write(folder.staging, plan, result, history, table)
        folder.commit(precious=[LABELS_FILE])  # which may be the only copy of its labels
    path = folder.path if folder else None
    return Run(path, result.after.model, table, **asdict(result.verdict), _to_label=result.to_label)


def _plan(request: ModelRequest, images: Listing, options: AdaptOptions) -> _Plan:
    model, split = load_model(request), Split.of(options.training)
    all_classes = model.classes
    if options.only_classes is not None:
        kept = chosen_classes(options.only_classes, all_classes, "--only-classes")
        model = cut_model(model, kept, request.name)
    task = place_model(model, options.inference, split)
    prior = None
    if options.prior is not None:
        prior = read_prior(options.prior, model.classes, options.tolerance)

    described = {} if options.describe is None else read_descriptions(options.describe, all_classes)
    guides, frozen = Guides(model, task, images, described), split is not Split.INPUT
    setup = Setup(task, model.classes, prior, is_digit_network(model), frozen, guides)
    method = options.method or _default_method(task, options)
    name, method_settings, recipe = make_recipe(method, setup, options.settings)
    _check_source(name, recipe, task, options.source is not None, bool(guides.loaded))
    guides.check_descriptions_are_read()
    given = None
    if options.labels:
        task.check_supports("--labels")
        given = read_given_labels(options.labels, images, request, model.classes)
        recipe = with_label_schedule(recipe, frozen)
    recipe = fitted_recipe(recipe, model, task, options.training, len(images.names))

    labelled, trains_on_source = None, "source" in recipe.views
    if options.source is not None:
        per_class = None if trains_on_source else LARGE_CLASS
        labelled = task.list_labelled(options.source, all_classes, "train", per_class)
        if options.only_classes is not None:
            labelled = labelled.only(model.classes, all_classes)
    networks = list(guides.loaded.values())
    estimate = partial(forecast, model, task, networks, recipe, images, options.training)
    with announcing_time(model, estimate):
        source_split = split if trains_on_source else Split.INPUT  # a guide reads pixels
        source = None if labelled is None else task.read_labelled(model, labelled, source_split)
        target = task.read(model, images, split)
        keep_pixel_range(model, target)
        if prior is not None:
            target.check_prior(prior)
    known = None if given is None else known_labels(given, target.cache)
    if isinstance(recipe.labeller, AutoLabeller):
        recipe.labeller.told = Told(target.cache.blank, known)
    if known is not None and len(known.indices):
        recipe = with_labels(recipe, known)
    elif VIEW in recipe.views or (known is not None and not recipe.terms):
        raise InputError(f"--method {name} needs --labels with at least one image of a class here.")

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
    return _Plan(
        model, split, recipe, prior, images, target, source, known, options, settings, described
    )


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


def _identity(plan: _Plan, request: ModelRequest) -> dict[str, Any]:
    """All that a resumed run must share with its first part."""
    model = weights_digest(plan.model.network, json.dumps(plan.model.classes))
    inputs = {"set of images": plan.target.cache.digest, "model": model}
    if request.channel_order is not None:
        inputs["channel order"] = request.channel_order
    if plan.descriptions:
        inputs["set of descriptions"] = plan.descriptions
    if plan.source is not None:
        inputs["source set"] = plan.source.cache.digest + plan.source.labels_digest
    if plan.known is not None:
        labels = repr([column.tolist() for column in plan.known[:3]])
        inputs["set of labels"] = hashlib.sha256(labels.encode()).hexdigest()
    return plan.settings.to_json(flat=True) | inputs


def _train(plan: _Plan, before: Predicted, checkpoint: Path | None) -> tuple[Predicted, History]:
    target, recipe, options = plan.target, plan.recipe, plan.options.training
    labelled = {}
    if plan.source is not None:
        every = torch.arange(len(plan.source.cache))
        labelled["source"] = LabelledStream(plan.source.stream, every, foreign=True)
    if plan.known is not None and VIEW in recipe.views:
        stream = target.labelled_stream(plan.known)
        labelled[VIEW] = LabelledStream(stream, plan.known.indices, False, IMAGES_IN_A_BATCH)
    learner = make_learner(copy.deepcopy(plan.model), plan.split, before.outputs)
    job = Job(learner, target.task, recipe, target.stream, labelled, options.seed, options.bfloat16)
    history = fit(job, checkpoint)
    model = learner.finished(recipe.gamma)
    declined = recipe.schedule.epochs and not history  # the labeller decided against training
    return Predicted(model, before.outputs if declined else target.outputs(model)), history


def _write(folder: Path, plan: _Plan, result: Result, history: History, table: DataFrame) -> None:
    model, cache, known = result.after.model, plan.target.cache, plan.known
    save_model(model, folder / "model")
    write_table(table, folder / "predictions.csv")
    taught, labels = [], None
    if known is not None:
        write_table(used := used_labels(known, cache, model.classes), folder / LABELS_FILE)
        taught = used["path"][used["label"] != ""].tolist()
        labels = labels_record(known, result.on_labels, cache, model.classes)
    to_check, design = draw_check_sample(table, model.task, plan.options.training.seed, taught)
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
        skipped=cache.skipped_json(),
        check=design,
        labels=labels,
    ).to_json()
    write_json(folder / "run.json", record)
    if result.to_label is not None:
        write_table(DataFrame({"path": result.to_label, "label": ""}), folder / "to-label.csv")
        with _optional("label.html"):
            sheets = result.to_label, to_check["path"].tolist(), plan.options.next_command
            write_labelling_page(folder / "label.html", plan.images, model, *sheets)
    with _optional("The report"):
        from fieldfit._pipelines.run_report import write_run_report

        write_run_report(folder, plan.target, result, table, record, plan.prior)


@contextmanager
def _optional(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # whatever the cause, a page must not cost the model
        log.warning("%s could not be made (%r). The rest of the run is whole.", what, error)
