"""Label the target with the model fixed, then train with the labels fixed."""

from collections.abc import Callable
from pathlib import Path

import torch

from fieldfit._core.progress import track
from fieldfit._core.recipe import Labeller
from fieldfit._core.samples import Batch, Step, Targets
from fieldfit._core.task import Forward
from fieldfit._engine.batches import draw_batches, steps_per_epoch
from fieldfit._engine.checkpoint import Checkpoint
from fieldfit._engine.devices import seeded
from fieldfit._engine.history import EpochRecord, History
from fieldfit._engine.job import Job, survey
from fieldfit._engine.memory import Memory
from fieldfit._engine.optimisers import Optimisers
from fieldfit._engine.parallel import in_parallel, whole_step
from fieldfit._engine.statistics import normalising, prepare_statistics
from fieldfit._models.precision import in_bfloat16


def fit(
    job: Job, checkpoint_file: Path | None = None, validate: Callable[[], float] | None = None
) -> History:
    """Train `job.learner` in place. With `validate`, the epoch that scores highest is kept."""
    learner, labeller, schedule = job.learner, job.recipe.labeller, job.recipe.schedule
    optimisers = Optimisers(learner, job.recipe, schedule.epochs * steps_per_epoch(job))
    with seeded(job.seed, -1):
        prepare_statistics(job)
        if labeller:
            labeller.start(learner, job.source)
    network, memory = in_parallel(learner), Memory(job)
    checkpoint = Checkpoint(checkpoint_file, learner, optimisers, labeller, memory)
    history = checkpoint.restore()

    for epoch in range(len(history), schedule.epochs):
        record = EpochRecord(epoch, job.recipe.terms)
        with seeded(job.seed, epoch):
            if labeller and epoch % schedule.epochs_per_round == 0:
                relabel(job, labeller, memory, epoch // schedule.epochs_per_round)
                if labeller._declines:
                    break
            title = f"Epoch {epoch + 1} of {schedule.epochs}"
            for batch, source_truth in track(draw_batches(job), title, steps_per_epoch(job)):
                step = forward(job, network, batch, source_truth)
                losses = {term.name: term.loss(step) for term in job.recipe.terms}
                record.add(step, losses)
                memory.write(batch, step)
                # Nothing below waits for the device, so the next batch is read while it works.
                optimisers.descend(sum(t.weight * losses[t.name] for t in job.recipe.terms))
                if labeller:
                    labeller.after_step(learner)
        history.append(record.close(validate() if validate else None))
        checkpoint.note_best(history)
        # Unless its labels are stored, a run resumes where they are next made.
        if (epoch + 1) % schedule.epochs_per_round == 0 or (labeller and labeller.stores_labels):
            checkpoint.save(history)

    final = labeller.judge(learner) if labeller else learner
    learner.load_state_dict(checkpoint.best or final.state_dict())
    learner.eval()
    return history


@torch.no_grad()
def relabel(job: Job, labeller: Labeller, memory: Memory, round_index: int) -> None:
    assert job.target is not None
    judge = labeller.judge(job.learner).eval()
    remembered = memory and judge is job.learner
    rows = memory.replay() if remembered else survey(job.task, judge, job.target, "Labelling")
    for batch, outputs in rows:
        labeller.watch(batch, outputs)
    labeller.settle(round_index)


def forward(job: Job, network: Forward, batch: Batch, source_truth: Targets | None) -> Step:
    labeller = job.recipe.labeller
    pseudo_labels = labeller.targets(batch) if labeller else None
    network = in_bfloat16(network) if job.bfloat16 else network
    outputs, targets = {}, {}
    for view, inputs in batch.views.items():
        with normalising(job, view):
            outputs[view] = job.task.rows(network(inputs), inputs)
        labels = source_truth if view == "source" else pseudo_labels
        if labels is not None:
            targets[view] = labels.to(inputs)
    return whole_step(Step(outputs, targets))
