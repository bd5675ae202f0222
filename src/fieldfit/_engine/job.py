"""All that the loop is given. The target is a stream of inputs: it has no place for a label."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from fieldfit._core.errors import RunError
from fieldfit._core.progress import track
from fieldfit._core.recipe import Recipe
from fieldfit._core.samples import Batch, Outputs
from fieldfit._core.task import Forward, Stream, Task
from fieldfit._models.learners import Learner


@dataclass(frozen=True)
class Job:
    """`source_indices` narrows the source to the images that may be trained on."""

    learner: Learner
    task: Task
    recipe: Recipe
    target: Stream | None
    source: Stream | None = None
    source_indices: torch.Tensor | None = None
    seed: int = 0


@torch.no_grad()
def survey(
    task: Task, forward: Forward, stream: Stream, title: str, indices: Sequence[int] | None = None
) -> Iterator[tuple[Batch, Outputs]]:
    """One pass without augmentation or gradients, behind a progress bar."""
    indices = range(len(stream)) if indices is None else indices
    passes = -(-len(indices) // task.batch_size)
    for batch, outputs in track(task.survey(forward, stream, indices), title, passes):
        if not outputs.logits.isfinite().all():
            raise RunError(
                "The model's outputs are not finite. If it was being trained, lower --rate; "
                "otherwise its weights are damaged."
            )
        yield batch, outputs
