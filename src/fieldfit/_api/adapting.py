"""The work of `adapt`, once its input is accepted."""

import copy
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from pandas import DataFrame

from fieldfit._api.adapt import AdaptRequest
from fieldfit._api.answering import answered, frame_table, image_table
from fieldfit._api.assessing import Side, assess
from fieldfit._api.guard import keeping_source
from fieldfit._api.identity import versions
from fieldfit._api.plan import Plan, make_plan
from fieldfit._api.run import Run, read_run
from fieldfit._api.scene import Scene, make_scene
from fieldfit._confidence.sampling import draw_check_sample
from fieldfit._confidence.verdict import Verdict
from fieldfit._core.files import write_json
from fieldfit._core.output_folder import RUN_FORMAT_VERSION, OutputFolder
from fieldfit._core.progress import log
from fieldfit._core.samples import Outputs
from fieldfit._core.tables import write_table
from fieldfit._core.task import SEGMENTATION
from fieldfit._engine.devices import memory_explained
from fieldfit._engine.history import Diverged, History
from fieldfit._engine.job import Job
from fieldfit._engine.loop import fit
from fieldfit._engine.ranks import check_alike, disband, from_first
from fieldfit._models.learners import make_learner
from fieldfit._models.model import Model
from fieldfit._models.storage import save_model


@dataclass(frozen=True)
class _Outcome:
    model: Model
    target: Scene
    before: Outputs
    after: Outputs
    history: History
    verdict: Verdict
    choices: dict[str, Any]


@memory_explained()
def adapt_into(folder: OutputFolder, request: AdaptRequest) -> Run:
    plan = make_plan(request)
    check_alike(identity := plan.identity())
    if not from_first(folder.begin(identity)):
        disband()
        return read_run(folder.path, plan.model.network)
    try:
        outcome = _adapt(plan, folder.checkpoint)
    except Diverged:
        folder.discard()
        raise
    disband()
    table = _table(plan, outcome, folder.staging)
    _write(folder.staging, plan, outcome, table, request.command)
    folder.commit()
    return _run(folder.path, outcome, table)


@memory_explained()
def adapt_in_memory(request: AdaptRequest) -> Run:
    plan = make_plan(request)
    outcome = _adapt(plan, None)
    return _run(None, outcome, _table(plan, outcome, None))


def _adapt(plan: Plan, checkpoint: Path | None) -> _Outcome:
    seed, bfloat16, recipe = plan.settings["seed"], plan.settings["bfloat16"], plan.recipe
    target = make_scene(plan.model, plan.task, plan.target, plan.settings["freeze_backbone"])
    before, source = target.outputs(plan.model), None
    if plan.source is not None and "source" in recipe.views:
        cache, truth = plan.source
        source = make_scene(plan.model, plan.task, cache, target.frozen, truth).stream
    learner = make_learner(copy.deepcopy(plan.model), target.frozen, before)
    job = Job(learner, plan.task, recipe, target.stream, source, seed=seed, bfloat16=bfloat16)
    history = fit(job, checkpoint)
    model = learner.finished(recipe.gamma)
    labeller = recipe.labeller
    after = before if labeller and labeller._declines else target.outputs(model)

    found = assess(target, Side(plan.model, before), Side(model, after), plan.prior, labeller)
    verdict, readout, choices = found.verdict, found.readout, labeller.choices() if labeller else {}
    if found.evidence is not None:
        choices["evidence"] = asdict(found.evidence)
    if found.trial is not None:
        choices["held_out"] = found.trial._asdict()
    if recipe.guarded:
        kept = keeping_source(found, plan.model, model, before.features)
        choices["kept_source"] = kept is not None
        if kept is not None:
            model, after, verdict, readout = plan.model, before, kept, found.source_readout
    if plan.settings["calibrate"]:
        model = replace(model, _readout=readout)
    return _Outcome(model, target, before, after, history, verdict, choices)


def _table(plan: Plan, outcome: _Outcome, maps: Path | None) -> DataFrame:
    if plan.task.name == SEGMENTATION:
        return frame_table(outcome.model, outcome.target, maps, plan.model)
    return image_table(outcome.model, outcome.target, [outcome.after.logits], outcome.before.logits)


def _run(path: Path | None, outcome: _Outcome, table: DataFrame) -> Run:
    said = outcome.verdict
    return Run(path, outcome.model, table, said.verdict, said.reasons, said.warnings)


def _write(folder: Path, plan: Plan, outcome: _Outcome, table: DataFrame, command: str) -> None:
    model = outcome.model
    save_model(model, folder / "model")
    write_table(table, folder / "predictions.csv")
    to_check, design = draw_check_sample(table, plan.settings["seed"])
    write_table(to_check, folder / "to-check.csv")
    record = {
        "format_version": RUN_FORMAT_VERSION,
        "task": plan.task.name,
        **asdict(outcome.verdict),
        "calibrated": model._readout.calibrated,
        "command": command,
        "settings": plan.settings,
        "choices": outcome.choices,
        "versions": versions(),
        "history": outcome.history,
        "skipped": plan.target.skipped_json(),
        "check": design,
    }
    write_json(folder / "run.json", record)
    try:
        from fieldfit._api.reporting import write_run_report

        write_run_report(
            folder / "report.html",
            model=model,
            scene=outcome.target,
            table=table,
            record=record,
            prior=plan.prior,
            before=answered(outcome.before, plan.model),
            after=answered(outcome.after, model),
        )
    except Exception as error:  # whatever the cause, a report must not cost the model
        log.warning("The report could not be made (%r). The rest of the run is whole.", error)
