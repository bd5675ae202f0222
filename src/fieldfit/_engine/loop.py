"""Label the target with the model fixed, then train with the labels fixed."""

from collections.abc import Callable, Mapping
from pathlib import Path

import torch

from fieldfit._core.contracts import Batch, Forward, Labeller, Step, Targets
from fieldfit._core.progress import track
from fieldfit._engine.batch_norm import normalising, prepare_statistics
from fieldfit._engine.devices import in_bfloat16, seeded
from fieldfit._engine.history import Checkpoint, EpochRecord, History
from fieldfit._engine.inference import MemoryBank, in_batches, infer
from fieldfit._engine.job import Job, draw_batches
from fieldfit._engine.optimisers import Optimisers
from fieldfit._engine.ranks import in_parallel, whole_step
from fieldfit._models.model import device_of


def fit(
    job: Job, checkpoint_file: Path | None = None, validate: Callable[[], float] | None = None
) -> History:
    """Train `job.learner` in place. With `validate`, the epoch that scores highest is kept."""
    learner, labeller, schedule = job.learner, job.recipe.labeller, job.recipe.schedule
    optimisers = Optimisers(learner, job.recipe, schedule.epochs * job.steps_per_epoch)
    with seeded(job.seed, -1):
        prepare_statistics(job)
        if labeller:
            source = job.labelled.get("source")
            labeller.start(learner, source.stream if source else None)
    network, memory = in_parallel(learner), MemoryBank(job)
    checkpoint = Checkpoint(checkpoint_file, learner, optimisers, labeller, memory)
    history = checkpoint.restore()

    for epoch in range(len(history), schedule.epochs):
        record = EpochRecord(epoch, job.recipe)
        with seeded(job.seed, epoch):
            if labeller and epoch % schedule.epochs_per_round == 0:
                relabel(job, labeller, memory, epoch // schedule.epochs_per_round)
            title = f"Epoch {epoch + 1} of {schedule.epochs}"
            among = labeller._images(epoch) if labeller else None  # noqa: SLF001
            for batch, truth in track(draw_batches(job, among), title, job.steps_per_epoch):
                step = forward(job, network, batch, truth)
                losses = {term.name: term.loss(step) for term in job.recipe.terms}
                record.add(step, losses)
                memory.write(batch, step)
                # Nothing below waits for the device, so the next batch is read while it works.
                optimisers.step(sum(t.weight * losses[t.name] for t in job.recipe.terms))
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
def relabel(job: Job, labeller: Labeller, memory: MemoryBank, round_index: int) -> None:
    assert job.target is not None
    if not labeller._watches:  # noqa: SLF001
        return
    judge = labeller._watched(job.learner).eval()  # noqa: SLF001
    remembered = memory and judge is job.learner
    rows = memory.replay() if remembered else infer(job.task, judge, job.target, "Labelling")
    if round_index == 0 and job.first_outputs is not None:
        device, size = device_of(job.learner.model), job.task.batch_size
        first = in_batches(job.first_outputs, size, device)
        rows = ((batch, job.learner.normalised(outputs)) for batch, outputs in first)
    for batch, outputs in rows:
        labeller.watch(batch, outputs)
    labeller.settle(round_index)


def forward(job: Job, network: Forward, batch: Batch, truth: Mapping[str, Targets]) -> Step:
    labeller = job.recipe.labeller
    pseudo_labels = labeller.targets(batch) if labeller else None
    network = in_bfloat16(network) if job.bfloat16 else network
    outputs, targets = {}, {}
    for view, inputs in batch.views.items():
        with normalising(job, view):
            outputs[view] = job.task.rows(network(inputs), inputs)
        labels = truth.get(view, pseudo_labels)
        if labels is not None:
            targets[view] = labels.to(inputs)
    return whole_step(Step(outputs, targets))
