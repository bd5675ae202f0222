"""The work of `adapt`, once its input is accepted."""

import copy

from fieldfit._api.adapt import AdaptRequest
from fieldfit._api.answering import frame_table, image_table
from fieldfit._api.identity import versions
from fieldfit._api.plan import make_plan
from fieldfit._api.run import FORMAT_VERSION, Run, read_run
from fieldfit._api.scene import make_scene
from fieldfit._core.files import write_json
from fieldfit._core.output_folder import OutputFolder
from fieldfit._core.tables import write_table
from fieldfit._core.task import SEGMENTATION
from fieldfit._engine.devices import memory_explained
from fieldfit._engine.history import Diverged
from fieldfit._engine.job import Job
from fieldfit._engine.loop import fit
from fieldfit._models.learners import make_learner
from fieldfit._models.storage import save_model


@memory_explained()
def adapt_into(folder: OutputFolder, request: AdaptRequest) -> Run:
    plan = make_plan(request)
    if not folder.begin(plan.identity()):
        return read_run(folder.path, plan.model.network)
    before, task, frozen = plan.model, plan.task, request.training.freeze_backbone
    target = make_scene(before, task, plan.target, frozen)
    source = None
    if plan.source is not None:
        source = make_scene(before, task, plan.source[0], frozen, plan.source[1]).stream
    outputs_before = target.outputs(before)

    learner = make_learner(copy.deepcopy(before), frozen, outputs_before)
    job = Job(learner, task, plan.recipe, target.stream, source, seed=request.training.seed)
    try:
        history = fit(job, folder.checkpoint)
    except Diverged:
        folder.discard()
        raise
    after = learner.finished(plan.recipe.gamma)

    if task.name == SEGMENTATION:
        table = frame_table(after, target, folder.staging / "masks", before)
    else:
        table = image_table(after, target, [target.outputs(after).logits], outputs_before.logits)
    save_model(after, folder.staging / "model")
    write_table(table, folder.staging / "predictions.csv")
    record = {
        "format_version": FORMAT_VERSION,
        "task": task.name,
        "settings": plan.settings,
        "versions": versions(),
        "history": history,
        "skipped": plan.target.skipped_json(),
    }
    write_json(folder.staging / "run.json", record)
    folder.commit()
    return Run(folder.path, after, table)
