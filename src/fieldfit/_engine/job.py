"""All that the loop is given. The target is a stream of inputs: it has no place for a label."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import torch

from fieldfit._core.errors import RunError
from fieldfit._core.progress import track
from fieldfit._core.recipe import Recipe
from fieldfit._core.samples import Batch, Outputs
from fieldfit._core.task import Forward, Stream, Task
from fieldfit._engine.ranks import from_all, rank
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
    bfloat16: bool = False


@torch.no_grad()
def survey(
    task: Task, forward: Forward, stream: Stream, title: str, indices: Sequence[int] | None = None
) -> Iterator[tuple[Batch, Outputs]]:
    """One pass without augmentation or gradients, behind a progress bar."""
    indices = range(len(stream)) if indices is None else indices
    passes = -(-len(indices) // task.batch_size)
    for batch, outputs in track(_in_turns(task, forward, stream, indices), title, passes):
        if not outputs.logits.isfinite().all():
            raise RunError(
                "The model's outputs are not finite. If it was being trained, lower --rate; "
                "otherwise its weights are damaged."
            )
        yield batch, outputs


def _in_turns(
    task: Task, forward: Forward, stream: Stream, indices: Sequence[int]
) -> Iterator[tuple[Batch, Outputs]]:
    """Each rank computes every nth batch, and all of them see every batch, in order."""
    (index, count), size = rank(), task.batch_size
    if count == 1:
        yield from task.survey(forward, stream, indices)
        return
    for start in range(0, len(indices), count * size):
        own = indices[start + index * size : start + (index + 1) * size]
        results = [
            (batch, Outputs(logits.cpu(), None if features is None else features.cpu()))
            for batch, (logits, features) in (task.survey(forward, stream, own) if own else ())
        ]
        yield from chain.from_iterable(from_all(results))
