"""One epoch's batches: a pass over the target, beside as many source images."""

from collections.abc import Iterator

import torch
from torch import Tensor

from fieldfit._core.samples import Batch, Targets
from fieldfit._data.augment import match_colours
from fieldfit._engine.job import Job
from fieldfit._engine.ranks import part_ways, rank, share


def _source_indices(job: Job) -> Tensor:
    assert job.source is not None
    return torch.arange(len(job.source)) if job.source_indices is None else job.source_indices


def _epoch_length(job: Job) -> int:
    return len(_source_indices(job) if job.target is None else job.target)


def steps_per_epoch(job: Job) -> int:
    return -(-_epoch_length(job) // job.recipe.schedule.batch_size)


def _split(order: Tensor, steps: int) -> list[Tensor]:
    """This rank's share of batches of even size.

    BatchNorm needs two rows, and each rank one, so a smaller batch is drawn more than once.
    """
    least = max(2, rank().total)
    return [share(part.repeat(-(-least // len(part)))) for part in order.tensor_split(steps)]


def draw_batches(job: Job) -> Iterator[tuple[Batch, Targets | None]]:
    """Each batch, with the true labels of its source view."""
    views, labeller = job.recipe.views, job.recipe.labeller
    length, steps = _epoch_length(job), steps_per_epoch(job)
    if "source" in views:
        pool = _source_indices(job)
        laps = [pool[torch.randperm(len(pool))] for _ in range(-(-length // len(pool)))]
        source_batches = _split(torch.cat(laps)[:length], steps)
    target_batches = _split(torch.randperm(length), steps)
    part_ways()
    for step, indices in enumerate(target_batches):
        inputs, grid, windows, truth = {}, None, None, None
        if job.target is not None:
            drawn = job.target.draw(indices, labeller.centres(indices) if labeller else None)
            grid, windows = job.task.grid(drawn.inputs), drawn.windows
            if "target" in views:
                inputs["target"] = drawn.inputs
            if "strong" in views:
                inputs["strong"] = job.target.disturb(drawn.inputs)
        if "source" in views and job.source is not None:
            inputs["source"], _, truth = job.source.draw(source_batches[step])
            if job.recipe.matches_colours:
                inputs["source"] = match_colours(inputs["source"], drawn.inputs)
        yield Batch(indices, inputs, grid, windows), truth
