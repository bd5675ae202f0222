"""`auto`'s student: the user's network, trained on the teacher's labels."""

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
    """Fixed labels. The `held_out` images join in the second round, once they have tested it.

    `answers` are the student's classes for them at that point, or None before.
    """

    stores_labels = True  # a resumed run fits the same teacher again

    def __init__(self, labels: Tensor, held_out: Tensor) -> None:
        self._labels, self.held_out = labels, held_out
        self._weights = torch.ones(len(labels)).index_fill_(0, held_out, 0)
        self._seen = torch.zeros(len(labels), dtype=torch.long)
        self.answers: Tensor | None = None

    def given_in(self, recipe: Recipe) -> Recipe:
        """The first round takes two thirds of the epochs."""
        first = max(1, 2 * recipe.schedule.epochs // 3)
        schedule = replace(recipe.schedule, epochs_per_round=first)
        return replace(recipe, labeller=self, schedule=schedule)

    def watch(self, batch: Batch, outputs: Outputs) -> None:
        self._seen[batch.indices] = outputs.logits.argmax(1).cpu()

    def settle(self, round_index: int) -> None:
        if round_index == 1:
            self.answers = self._seen[self.held_out]

    def targets(self, batch: Batch) -> Targets:
        weights = self._weights[batch.indices] if self.answers is None else None
        return Targets(self._labels[batch.indices], weights)

    def state_dict(self) -> dict[str, Any]:
        return {"answers": self.answers}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.answers = state["answers"]
