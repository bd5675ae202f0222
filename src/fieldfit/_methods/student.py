"""`auto`'s student: the user's network, trained on the teacher's labels."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, get_args

import torch
from torch import Tensor

from fieldfit._core.contracts import (
    Batch,
    Embedding,
    Labeller,
    Outputs,
    Part,
    Recipe,
    Schedule,
    Setup,
    Targets,
)
from fieldfit._core.errors import InputError
from fieldfit._core.progress import log
from fieldfit._core.task import SEGMENTATION
from fieldfit._features.guide import DEFAULT_GUIDE
from fieldfit._methods.pixels.method import auto_for_pixels
from fieldfit._methods.shot import image_schedule
from fieldfit._methods.terms import cross_entropy_term

AUTO = "auto"
_NO_GUIDE = "none"
_ROUNDS = 3
_RATE = 0.03  # the teacher can overturn whole classes, so the model has far to move
# By --train. Less of the network bears larger steps, and frozen features cost nothing to repeat.
SCHEDULES = {
    "head": Schedule(epochs=30, optimiser="adam"),
    "last": Schedule(epochs=6, batch_size=32, rate=0.1),
}


def auto(setup: Setup, *, guide: str | None = None) -> Recipe:
    """It loads the guide. The pipeline fits the teacher, and adds the labeller."""
    loaded = _guide(setup, guide)
    if setup.task.name == SEGMENTATION:
        return auto_for_pixels(loaded)
    return Recipe(
        None,
        [cross_entropy_term(1.0)],
        trains=get_args(Part),
        schedule=replace(image_schedule(setup), rate=_RATE),
        guarded=True,
    )


def _guide(setup: Setup, name: str | None) -> Embedding | None:
    """The digit networks take none unless it is named: their images are too small for it."""
    assert setup.embedding is not None
    if name is not None:
        return None if name.lower() == _NO_GUIDE else setup.embedding(name)
    try:
        return None if setup.digit_network else setup.embedding(DEFAULT_GUIDE)
    except InputError as error:
        log.warning("Going on without a guide. %s", error.__cause__)
        return None


class Lesson(Labeller):
    """The teacher's labels, in three rounds. The `held_out` images test the first two, then join.

    `answers` are the student's classes for them at that point, or None before. With `relabel`,
    later rounds take new labels, made from the student's features.
    """

    stores_labels = True

    def __init__(
        self, labels: Tensor, held_out: Tensor, relabel: Callable[[Tensor], Tensor] | None = None
    ) -> None:
        self._labels, self.held_out, self._relabel = labels, held_out, relabel
        self._weights = torch.ones(len(labels)).index_fill_(0, held_out, 0)
        self._classes, self._features = list[Tensor](), list[Tensor]()
        self.answers: Tensor | None = None

    def given_in(self, recipe: Recipe) -> Recipe:
        each = max(1, round(recipe.schedule.epochs / _ROUNDS))
        schedule = replace(recipe.schedule, epochs_per_round=each)
        return replace(recipe, labeller=self, schedule=schedule)

    def watch(self, batch: Batch, outputs: Outputs) -> None:
        self._classes.append(outputs.logits.argmax(1).cpu())
        if self._relabel is not None and outputs.features is not None:
            self._features.append(outputs.features.cpu())

    def settle(self, round_index: int) -> None:
        if round_index == _ROUNDS - 1:
            self.answers = torch.cat(self._classes)[self.held_out]
        if self._relabel is not None and 0 < round_index < _ROUNDS:
            self._labels = self._relabel(torch.cat(self._features))
        self._classes, self._features = [], []

    def targets(self, batch: Batch) -> Targets:
        weights = self._weights[batch.indices] if self.answers is None else None
        return Targets(self._labels[batch.indices], weights)

    def state_dict(self) -> dict[str, Any]:
        return {"labels": self._labels, "answers": self.answers}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._labels, self.answers = state["labels"], state["answers"]
