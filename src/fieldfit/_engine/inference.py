"""A network's outputs on all images: from a pass without training, or kept from the last epoch."""

from collections.abc import Iterator, Sequence
from itertools import chain

import torch
from torch import Tensor
from torch.nn.modules.dropout import _DropoutNd

from fieldfit._core.contracts import Batch, Forward, Outputs, Step, Stream, Task
from fieldfit._core.errors import RunError
from fieldfit._core.progress import track
from fieldfit._engine.job import Job
from fieldfit._engine.ranks import from_all, gathered, rank


@torch.no_grad()
def infer(
    task: Task, forward: Forward, stream: Stream, title: str, indices: Sequence[int] | None = None
) -> Iterator[tuple[Batch, Outputs]]:
    """One pass without augmentation or gradients, behind a progress bar."""
    indices = range(len(stream)) if indices is None else indices
    passes = -(-len(indices) // task.batch_size)
    for batch, outputs in track(_in_turns(task, forward, stream, indices), title, passes):
        check_finite(outputs.logits)
        yield batch, outputs


def check_finite(logits: Tensor) -> None:
    if not logits.isfinite().all():
        raise RunError(
            "The model's outputs are not finite. If it was being trained, lower --rate; "
            "otherwise its weights are damaged."
        )


def _in_turns(
    task: Task, forward: Forward, stream: Stream, indices: Sequence[int]
) -> Iterator[tuple[Batch, Outputs]]:
    """Each rank computes every nth batch, and all of them see every batch, in order."""
    (index, count), size = rank(), task.batch_size
    if count == 1:
        yield from task.infer(forward, stream, indices)
        return
    for start in range(0, len(indices), count * size):
        own = indices[start + index * size : start + (index + 1) * size]
        results = [
            (batch, Outputs(logits.cpu(), None if features is None else features.cpu()))
            for batch, (logits, features) in (task.infer(forward, stream, own) if own else ())
        ]
        yield from chain.from_iterable(from_all(results))


def in_batches(
    outputs: Outputs, size: int, device: torch.device | None = None
) -> Iterator[tuple[Batch, Outputs]]:
    """Outputs on all images, as a pass would give them."""
    for indices in torch.arange(len(outputs.logits)).split(size):
        features = None if outputs.features is None else outputs.features[indices].to(device)
        yield Batch(indices), Outputs(outputs.logits[indices].to(device), features)


class MemoryBank:
    """It stays empty for pixels, and behind dropout, whose outputs are too noisy to label by."""

    def __init__(self, job: Job) -> None:
        noisy = any(isinstance(layer, _DropoutNd) and layer.p for layer in job.learner.modules())
        self._wanted = job.recipe.remembers and not noisy
        self._count, self._batch_size = len(job.target or ()), job.task.batch_size
        self._columns: dict[str, Tensor] = {}

    def __bool__(self) -> bool:
        return bool(self._columns)

    def write(self, batch: Batch, step: Step) -> None:
        outputs = step.outputs.get("target")
        if not self._wanted or outputs is None or outputs.features is None:
            return
        indices = gathered(batch.indices)
        for name, rows in outputs._asdict().items():
            if name not in self._columns:
                self._columns[name] = torch.empty(self._count, rows.shape[1])
            self._columns[name][indices] = rows.detach().cpu()

    def replay(self) -> Iterator[tuple[Batch, Outputs]]:
        return in_batches(Outputs(**self._columns), self._batch_size)

    def state_dict(self) -> dict[str, Tensor]:
        return self._columns

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self._columns = state
