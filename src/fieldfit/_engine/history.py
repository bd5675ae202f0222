"""What each epoch leaves behind: its record, and the checkpoint that a run resumes from."""

import copy
import io
import math
import time
import zipfile
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from fieldfit._core.contracts import TARGET_VIEWS, Labeller, Recipe, Step
from fieldfit._core.errors import RunError
from fieldfit._core.files import atomic_file
from fieldfit._core.progress import log
from fieldfit._engine.inference import MemoryBank
from fieldfit._engine.optimisers import Optimisers
from fieldfit._engine.ranks import from_first, rank
from fieldfit._losses import energy

History = list[dict[str, Any]]
_LARGEST_ENERGY = 80  # evidence is exp(−energy), and float32 ends at exp(88)
_WORK_PER_SAVE = 20  # on a GPU, saving can take as long as an epoch


class Diverged(RunError):
    """Resuming would only repeat it."""


class EpochRecord:
    """It also stops a run whose losses or logits diverge."""

    def __init__(self, epoch: int, recipe: Recipe) -> None:
        self._epoch, terms = epoch + 1, recipe.terms
        # A guarded run takes no evidence from the logits, and is judged by its labels.
        self._largest_energy = math.inf if recipe.guarded else _LARGEST_ENERGY
        self._losses: dict[str, list[float]] = {term.name: [] for term in terms}
        self._diagnostics: dict[str, list[float]] = defaultdict(list)

    def add(self, step: Step, losses: Mapping[str, Tensor]) -> None:
        view = next(name for name in (*TARGET_VIEWS, *step.outputs) if name in step.outputs)
        mean_energy = energy(step.outputs[view].logits.detach()).mean().item()
        for name, loss in losses.items():
            self._losses[name].append(value := loss.item())
            if not math.isfinite(value):
                sound = math.isfinite(mean_energy)
                cause = "the model's outputs are finite" if sound else "so are the model's outputs"
                raise Diverged(
                    f"The loss term '{name}' became {value} in epoch {self._epoch}; {cause}. No "
                    "model was written. Lower --rate, or check the method's settings."
                )
        if abs(mean_energy) > self._largest_energy:
            raise Diverged(
                f"The logits grew without bound in epoch {self._epoch}: their mean energy is "
                f"{mean_energy:.3g}. No model was written. Lower --rate, or the energy "
                "weight alpha."
            )
        self._diagnostics["mean_energy"].append(mean_energy)
        targets = step.targets.get(view)
        if view in TARGET_VIEWS and targets is not None and targets.weights is not None:
            self._diagnostics["labelled_share"].append((targets.weights > 0).float().mean().item())

    def close(self, validation: float | None) -> dict[str, Any]:
        record = {"epoch": self._epoch, "losses": _means(self._losses), **_means(self._diagnostics)}
        return record if validation is None else record | {"validation": validation}


def _means(series: Mapping[str, list[float]]) -> dict[str, float]:
    return {name: sum(values) / len(values) for name, values in series.items()}


class Checkpoint:
    """Random numbers are seeded afresh in each epoch, so their state needs no place here."""

    def __init__(
        self,
        file: Path | None,
        learner: nn.Module,
        optimisers: Optimisers,
        labeller: Labeller | None,
        memory: MemoryBank,
    ) -> None:
        self._file, self._learner = file, learner
        self._parts: dict[str, Any] = {
            "learner": learner,
            "optimisers": optimisers,
            "memory": memory,
        }
        if labeller:
            self._parts["labeller"] = labeller
        self.best: dict[str, Any] = {}
        self._due = -math.inf

    def note_best(self, history: History) -> None:
        """Keep the weights if the last epoch validated at least as well as every other."""
        scores = [epoch["validation"] for epoch in history if "validation" in epoch]
        if scores and scores[-1] >= max(scores):
            self.best = copy.deepcopy(self._learner.state_dict())

    def save(self, history: History) -> None:
        """It waits until the work since the last save is worth the time that saving takes."""
        if self._file is None or rank().number or (started := time.monotonic()) < self._due:
            return
        state = {name: part.state_dict() for name, part in self._parts.items()}
        # Through a buffer, a full disk is an OSError and not an opaque error of torch's.
        buffer = io.BytesIO()
        torch.save(state | {"history": history, "best": self.best}, buffer)
        with atomic_file(self._file) as scratch:
            scratch.write_bytes(buffer.getbuffer())
        self._due = (now := time.monotonic()) + _WORK_PER_SAVE * (now - started)

    def restore(self) -> History:
        stored = from_first(self._file.read_bytes() if self._file and self._file.exists() else None)
        if stored is None:
            return []
        try:
            if zipfile.ZipFile(io.BytesIO(stored)).testzip():  # torch reads no checksum
                raise zipfile.BadZipFile
            state = torch.load(io.BytesIO(stored), map_location="cpu", weights_only=True)
        except Exception:  # whatever the zip reader or the unpickler meets first
            log.warning("The checkpoint %s is damaged, so the run starts afresh.", self._file)
            return []
        for name, part in self._parts.items():
            part.load_state_dict(state[name])
        self.best = state["best"]
        log.info("Resuming after epoch %d.", len(state["history"]))
        return state["history"]
