"""`auto`'s student: a network that is trained on the teacher's labels."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, get_args

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from fieldfit._core.contracts import (
    Batch,
    Embedding,
    Labeller,
    Outputs,
    Part,
    Recipe,
    Schedule,
    Setup,
    Step,
    Stream,
    Targets,
    Term,
    cosine_decay,
)
from fieldfit._core.errors import InputError
from fieldfit._core.progress import log
from fieldfit._core.task import SEGMENTATION
from fieldfit._features.guide import DEFAULT_GUIDE, NO_GUIDE
from fieldfit._methods.linear import least_squares
from fieldfit._methods.pixels.method import auto_for_pixels
from fieldfit._methods.shot import image_schedule
from fieldfit._methods.terms import cross_entropy_term

AUTO = "auto"
_ROUNDS = 3
_FEATURE_WEIGHT, _FEATURE_PENALTY = 4.0, 1.0
_DIGIT_RATE = 0.03
# By --train. Less of the network bears larger steps, and frozen features cost nothing to repeat.
SCHEDULES = {
    "head": Schedule(epochs=30, optimiser="adam"),
    "last": Schedule(epochs=6, batch_size=32, rate=0.1),
    "all": Schedule(epochs=9, batch_size=16, rate=0.08, optimiser="adam", decay=cosine_decay),
}


def auto(setup: Setup, *, guide: str | None = None) -> Recipe:
    """It loads the guide. The pipeline fits the teacher, and adds the labeller."""
    loaded = chosen_guide(setup, guide)
    if setup.task.name == SEGMENTATION:
        return auto_for_pixels(loaded)
    return Recipe(None, [cross_entropy_term(1.0)], trains=get_args(Part), guarded=True)


def student_schedule(setup: Setup, train: str) -> Schedule:
    """A digit network has no pretrained layers, and so needs longer."""
    if train == "all" and setup.digit_network:
        return replace(image_schedule(setup), rate=_DIGIT_RATE)
    return SCHEDULES[train]


def chosen_guide(setup: Setup, name: str | None) -> Embedding | None:
    """The digit networks take none unless it is named: their images are too small for it."""
    assert setup.embedding is not None
    if name is not None:
        return None if name.lower() == NO_GUIDE else setup.embedding(name)
    try:
        return None if setup.digit_network else setup.embedding(DEFAULT_GUIDE)
    except InputError as error:
        log.warning("Going on without a guide. %s", error.__cause__)
        return None


@dataclass(frozen=True)
class Hints:
    """The guide's `features`, which a student learns to predict (after Romero et al., 2015).

    They say far more of an image than its class does, and count by their `relevance` to it. The map
    from the student's features is fitted before training, and stays fixed.
    """

    features: Tensor
    slopes: Tensor
    levels: Tensor
    relevance: float

    @classmethod
    def of(cls, guide: Tensor, own: Tensor, relevance: float) -> "Hints":
        centred = guide - guide.mean(0)
        centred /= float(centred.square().sum(1).mean().sqrt()) or 1.0
        found = least_squares(own, centred, torch.ones(len(own)), True, _FEATURE_PENALTY)
        return cls(centred, *found, relevance)

    def terms(self) -> list[Term]:
        """For labels that have the `features` as further columns."""
        width, slopes, levels = len(self.levels), self.slopes, self.levels

        def of_classes(step: Step) -> Tensor:
            labels = step.targets["target"].labels[:, :-width]
            return cross_entropy(step.outputs["target"].logits, labels)

        def of_features(step: Step) -> Tensor:
            own, wanted = step.outputs["target"].features, step.targets["target"].labels[:, -width:]
            assert own is not None
            return (own @ slopes.to(own) + levels.to(own) - wanted).square().sum(1).mean()

        return [
            Term("cross-entropy", 1.0, of_classes),
            Term("features", _FEATURE_WEIGHT * self.relevance, of_features),
        ]


class HeldOut(NamedTuple):
    """`test` gives the classes that a learner would give these `rows`, were it finished."""

    rows: Tensor
    test: Callable[[Any], Tensor]


class Lesson(Labeller):
    """The teacher's labels, in three rounds. The `held_out` images are kept for the last.

    `answers` are the student's for them just before it. With `relabel`, later rounds take
    new labels, made from the student's features. Each image is drawn as often as its `repeats` say.
    """

    stores_labels = True

    def __init__(
        self,
        labels: Tensor,
        held_out: HeldOut | None = None,
        relabel: Callable[[Tensor], Tensor] | None = None,
        hints: Hints | None = None,
        repeats: Tensor | None = None,
    ) -> None:
        self._drawn = torch.arange(len(labels)).repeat_interleave(1 if repeats is None else repeats)
        self._labels, self._held_out, self._relabel, self._hints = labels, held_out, relabel, hints
        self._watches, self._features, self._last_round = relabel is not None, list[Tensor](), 0
        self.answers: Tensor | None = None

    def given_in(self, recipe: Recipe) -> Recipe:
        each = max(1, round(recipe.schedule.epochs / _ROUNDS))
        self._last_round = each * (_ROUNDS - 1)
        schedule = replace(recipe.schedule, epochs_per_round=each)
        terms = recipe.terms if self._hints is None else self._hints.terms()
        return replace(recipe, labeller=self, terms=terms, schedule=schedule)

    def start(self, learner: nn.Module, source: Stream | None) -> None:
        self._learner = learner

    def watch(self, batch: Batch, outputs: Outputs) -> None:
        assert outputs.features is not None
        self._features.append(outputs.features.cpu())

    def settle(self, round_index: int) -> None:
        if self._relabel is not None and 0 < round_index < _ROUNDS:
            self._labels = self._relabel(torch.cat(self._features))
        self._features = []

    def _images(self, epoch: int) -> Tensor | None:
        if self._held_out is None or not len(rows := self._held_out.rows):
            return self._drawn
        if epoch < self._last_round:
            return self._drawn[~torch.isin(self._drawn, rows)]
        if self.answers is None:
            self.answers = self._held_out.test(self._learner)
        return self._drawn

    def targets(self, batch: Batch) -> Targets:
        columns = [self._labels] if self._hints is None else [self._labels, self._hints.features]
        return Targets(torch.cat([each[batch.indices] for each in columns], dim=1))

    def state_dict(self) -> dict[str, Any]:
        return {"labels": self._labels, "answers": self.answers}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._labels, self.answers = state["labels"], state["answers"]
