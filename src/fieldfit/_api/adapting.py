"""The work of `adapt`, once its input is accepted."""

import copy
from dataclasses import asdict, replace
from typing import Any

from fieldfit._api.adapt import AdaptRequest
from fieldfit._api.answering import answered, frame_table, image_table
from fieldfit._api.assessing import assess
from fieldfit._api.identity import versions
from fieldfit._api.plan import Plan, make_plan
from fieldfit._api.run import Run, read_run
from fieldfit._api.scene import Scene, make_scene
from fieldfit._confidence.sampling import draw_check_sample
from fieldfit._core.files import write_json
from fieldfit._core.output_folder import RUN_FORMAT_VERSION, OutputFolder
from fieldfit._core.progress import log
from fieldfit._core.samples import Outputs
from fieldfit._core.tables import write_table
from fieldfit._core.task import SEGMENTATION
from fieldfit._engine.devices import memory_explained, seeded
from fieldfit._engine.history import Diverged, History
from fieldfit._engine.job import Job
from fieldfit._engine.loop import fit
from fieldfit._models.learners import make_learner
from fieldfit._models.model import Model
from fieldfit._models.storage import save_model


@memory_explained()
def adapt_into(folder: OutputFolder, request: AdaptRequest) -> Run:
    plan = make_plan(request)
    if not folder.begin(plan.identity()):
        return read_run(folder.path, plan.model.network)
    target = make_scene(plan.model, plan.task, plan.target, request.training.freeze_backbone)
    before = target.outputs(plan.model)
    model, history = _fit(folder, plan, target, before)
    after = target.outputs(model)
    with seeded(request.training.seed, -2):
        found = assess(plan.model, model, target, before, after, plan.prior)
    if plan.settings["calibrate"]:
        model = replace(model, _readout=found.readout)

    save_model(model, folder.staging / "model")
    if plan.task.name == SEGMENTATION:
        table = frame_table(model, target, folder.staging, plan.model)
    else:
        table = image_table(model, target, [after.logits], before.logits)
    write_table(table, folder.staging / "predictions.csv")
    to_check, design = draw_check_sample(table, request.training.seed)
    write_table(to_check, folder.staging / "to-check.csv")
    record = {
        "format_version": RUN_FORMAT_VERSION,
        "task": plan.task.name,
        **asdict(found.verdict),
        "calibrated": model._readout.calibrated,
        "command": request.command,
        "settings": plan.settings,
        "versions": versions(),
        "history": history,
        "skipped": plan.target.skipped_json(),
        "check": design,
    }
    write_json(folder.staging / "run.json", record)
    sides = {"before": answered(before, plan.model), "after": answered(after, model)}
    _report(
        folder, model=model, scene=target, table=table, record=record, prior=plan.prior, **sides
    )
    folder.commit()
    return Run(folder.path, model, table, record["verdict"], record["reasons"], record["warnings"])


def _fit(folder: OutputFolder, plan: Plan, target: Scene, before: Outputs) -> tuple[Model, History]:
    source = None
    if plan.source is not None:
        cache, truth = plan.source
        source = make_scene(plan.model, plan.task, cache, target.frozen, truth).stream
    learner = make_learner(copy.deepcopy(plan.model), target.frozen, before)
    job = Job(learner, plan.task, plan.recipe, target.stream, source, seed=plan.settings["seed"])
    try:
        history = fit(job, folder.checkpoint)
    except Diverged:
        folder.discard()
        raise
    return learner.finished(plan.recipe.gamma), history


def _report(folder: OutputFolder, **contents: Any) -> None:
    try:
        from fieldfit._api.reporting import write_run_report

        write_run_report(folder.staging / "report.html", **contents)
    except Exception as error:  # whatever the cause, a report must not cost the model
        log.warning("The report could not be made (%r). The rest of the run is whole.", error)
