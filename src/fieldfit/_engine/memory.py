"""Each image's outputs from the last training pass, which save a pass for labelling."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.modules.dropout import _DropoutNd

from fieldfit._core.samples import Batch, Outputs, Step
from fieldfit._core.task import CLASSIFICATION
from fieldfit._engine.job import Job
from fieldfit._engine.ranks import gathered


class Memory:
    """It stays empty behind dropout, whose outputs are too noisy to label by."""

    def __init__(self, job: Job) -> None:
        noisy = any(isinstance(layer, _DropoutNd) and layer.p for layer in job.learner.modules())
        self._wanted = job.recipe.remembers and job.task.name == CLASSIFICATION and not noisy
        self._count, self._batch_size = len(job.target or ()), job.task.batch_size
        self._columns: dict[str, Tensor] = {}

    def __bool__(self) -> bool:
        return bool(self._columns)

    def write(self, batch: Batch, step: Step) -> None:
        if not (self._wanted and "target" in step.outputs):
            return
        indices = gathered(batch.indices)
        for name, rows in step.outputs["target"]._asdict().items():
            if name not in self._columns:
                self._columns[name] = torch.empty(self._count, rows.shape[1])
            self._columns[name][indices] = rows.detach().cpu()

    def replay(self) -> Iterator[tuple[Batch, Outputs]]:
        for indices in torch.arange(self._count).split(self._batch_size):
            yield Batch(indices), Outputs(**{k: rows[indices] for k, rows in self._columns.items()})

    def state_dict(self) -> dict[str, Tensor]:
        return self._columns

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self._columns = state
