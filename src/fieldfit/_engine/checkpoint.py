"""The state from which an interrupted run goes on to the same result."""

import copy
import io
from pathlib import Path
from typing import Any

import torch
from torch import nn

from fieldfit._core.files import atomic_file
from fieldfit._core.progress import log
from fieldfit._core.recipe import Labeller
from fieldfit._engine.history import History
from fieldfit._engine.memory import Memory
from fieldfit._engine.optimisers import Optimisers
from fieldfit._engine.ranks import from_first, rank


class Checkpoint:
    """Random numbers are seeded afresh in each epoch, so their state needs no place here."""

    def __init__(
        self,
        file: Path | None,
        learner: nn.Module,
        optimisers: Optimisers,
        labeller: Labeller | None,
        memory: Memory,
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

    def note_best(self, history: History) -> None:
        """Keep the weights if the last epoch validated at least as well as every other."""
        scores = [epoch["validation"] for epoch in history if "validation" in epoch]
        if scores and scores[-1] >= max(scores):
            self.best = copy.deepcopy(self._learner.state_dict())

    def save(self, history: History) -> None:
        if self._file is None or rank().number:
            return
        state = {name: part.state_dict() for name, part in self._parts.items()}
        # Through a buffer, a full disk is an OSError and not an opaque error of torch's.
        buffer = io.BytesIO()
        torch.save(state | {"history": history, "best": self.best}, buffer)
        with atomic_file(self._file) as scratch:
            scratch.write_bytes(buffer.getbuffer())

    def restore(self) -> History:
        stored = from_first(self._file.read_bytes() if self._file and self._file.exists() else None)
        if stored is None:
            return []
        state = torch.load(io.BytesIO(stored), map_location="cpu", weights_only=True)
        for name, part in self._parts.items():
            part.load_state_dict(state[name])
        self.best = state["best"]
        log.info("Resuming after epoch %d.", len(state["history"]))
        return state["history"]
