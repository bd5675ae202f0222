"""All that the loop is given, and its batches. The target stream has no place for a label."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from fieldfit._core.contracts import Batch, Outputs, Recipe, Stream, Targets, Task
from fieldfit._data.augment import match_colours
from fieldfit._engine.ranks import rank, reseed_ranks, share
from fieldfit._models.splitting import Learner


@dataclass(frozen=True)
class LabelledStream:
    """Images with true labels. Only those at `indices` are trained on.

    A `foreign` stream comes from another domain than the one that the model will serve, so it does
    not move BatchNorm's running statistics.
    """

    stream: Stream
    indices: Tensor
    foreign: bool
    most_in_a_batch: int | None = None


@dataclass(frozen=True)
class Job:
    """`labelled` holds each labelled stream under the name of its view, such as `source`.

    `first_outputs`, if given, are the source model's on the whole target, for the first labels.
    `length` sets the images in an epoch.
    """

    learner: Learner
    task: Task
    recipe: Recipe
    target: Stream | None
    labelled: Mapping[str, LabelledStream]
    seed: int = 0
    bfloat16: bool = False
    first_outputs: Outputs | None = None
    length: int | None = None

    @property
    def epoch_length(self) -> int:
        """An epoch is one pass over the target, or without one over the source."""
        images = self.labelled["source"].indices if self.target is None else self.target
        return self.length or len(images)

    @property
    def steps_per_epoch(self) -> int:
        return -(-self.epoch_length // self.recipe.schedule.batch_size)


def draw_batches(
    job: Job, among: Tensor | None = None
) -> Iterator[tuple[Batch, dict[str, Targets]]]:
    """One epoch's batches, each with the true labels of its labelled views.

    An epoch has the same length if it is drawn from `among` some of the images.
    """
    views, labeller = job.recipe.views, job.recipe.labeller
    length, steps = job.epoch_length, job.steps_per_epoch
    if among is None:
        among = torch.arange(length if job.target is None else len(job.target))
    labelled = {
        view: _split(
            _repeated(each.indices, min(length, steps * (each.most_in_a_batch or length))), steps
        )
        for view, each in job.labelled.items()
        if view in views
    }
    target_batches = _split(_repeated(among, length), steps)
    reseed_ranks()
    for step, indices in enumerate(target_batches):
        inputs, truth, grid, windows = {}, {}, None, None
        if job.target is not None:
            drawn = job.target.draw(indices, labeller.centres(indices) if labeller else None)
            grid, windows = job.task.grid(drawn.inputs), drawn.windows
            if "target" in views:
                inputs["target"] = drawn.inputs
            if "strong" in views:
                inputs["strong"] = job.target.disturb(drawn.inputs)
        for view, batches in labelled.items():
            inputs[view], _, labels = job.labelled[view].stream.draw(batches[step])
            assert labels is not None
            truth[view] = labels
            if job.recipe.matches_colours and job.labelled[view].foreign:
                inputs[view] = match_colours(inputs[view], drawn.inputs)
        yield Batch(indices, inputs, grid, windows), truth


def _repeated(indices: Tensor, length: int) -> Tensor:
    """Shuffled passes over `indices`, cut to `length`."""
    passes = -(-length // len(indices))
    return torch.cat([indices[torch.randperm(len(indices))] for _ in range(passes)])[:length]


def _split(order: Tensor, steps: int) -> list[Tensor]:
    """This rank's share of batches of even size.

    BatchNorm needs two rows, and each rank one, so a smaller batch is drawn more than once.
    """
    least = max(2, rank().total)
    return [share(part.repeat(-(-least // len(part)))) for part in order.tensor_split(steps)]
