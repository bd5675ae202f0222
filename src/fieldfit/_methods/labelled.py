"""Any method, with the user's labels of a few target images."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from fieldfit._core.contracts import KnownLabels, Recipe, Schedule
from fieldfit._methods.auto.consensus import balanced
from fieldfit._methods.auto.evidence import tempered
from fieldfit._methods.auto.method import AutoLabeller
from fieldfit._methods.auto.spreading import LabelFit, spread_labels
from fieldfit._methods.pixels.method import PixelLabeller
from fieldfit._methods.terms import cross_entropy_term
from fieldfit._priors import Prior

VIEW, IMAGES_IN_A_BATCH = "labelled", 16


def with_label_schedule(recipe: Recipe, frozen: bool, usual: Schedule) -> Recipe:
    """The method's defaults, made fit to learn labels. One that does not train takes `usual`."""
    if not recipe.schedule.epochs:
        return replace(recipe, schedule=usual)
    if not isinstance(recipe.labeller, AutoLabeller):
        return recipe
    # Labels can overturn whole classes, so the model has further to move.
    if frozen:
        longer = replace(recipe.schedule, epochs=100, epochs_per_round=20, optimiser="adam")
        return replace(recipe, schedule=longer)
    faster = replace(recipe.schedule, rate=0.03)
    return replace(recipe, schedule=faster, trains=("backbone", "neck", "head"))


def with_labels(recipe: Recipe, known: KnownLabels) -> Recipe:
    """`auto` spreads them. Any other method gets them as one more term."""
    if isinstance(recipe.labeller, AutoLabeller):
        return replace(recipe, labeller=SpreadingLabeller(recipe.labeller, known))
    if isinstance(recipe.labeller, PixelLabeller):
        recipe.labeller.known = known
    if VIEW in recipe.views:
        return recipe
    return replace(recipe, terms=[*recipe.terms, cross_entropy_term(1.0, VIEW)])


class SpreadingLabeller(AutoLabeller):
    """Whenever `auto` labels, this corrects its result by the user's labels.

    The fit is made in the first round. Later features have learnt the labels, so leaving one out
    would no longer test anything.
    """

    def __init__(self, auto: AutoLabeller, known: KnownLabels) -> None:
        super().__init__(auto.guide, auto.prior)
        self.told, self._known = auto.told, known

    def settle(self, round_index: int) -> None:
        logits, features, blocks = self._take_seen()
        if round_index == 0:
            self._decide(features, logits.softmax(1), blocks)
        elif self.state.step == "consensus":
            self._label(features, blocks)
        else:  # without clear clusters, newer features would only repeat the mistakes
            return
        state, space = self.state, partial(self.space, features)
        initial = state.initial if state.step == "keep" or state.labels is None else state.labels
        if initial.ndim == 1:  # rectified by the prior
            initial = torch.eye(logits.shape[1])[initial]
        fit = None if state.fit is None else LabelFit(*state.fit)
        labels, state.fit = spread_labels(space, initial, state.originals, self._known, fit)
        if self.prior is not None and state.prior_used is not False:
            labels = self._with_prior(labels, LabelFit(*state.fit).left_out, self.prior)
        state.labels, state.certainty = labels, float(labels[~state.set_aside].amax(1).mean())
        state.first_labels = labels if round_index == 0 else state.first_labels
        state.held_out = state.votes = None

    def _with_prior(self, labels: Tensor, left_out: Tensor, prior: Prior) -> Tensor:
        """Scale each class to meet the prior, unless over one more label then comes out wrong."""
        scaled, known, ordinary = labels.clone(), self._known, ~self.state.set_aside
        scaled[ordinary] = balanced((labels[ordinary] + 1e-12).log(), prior)
        factors = scaled[ordinary].sum(0) / (labels[ordinary].sum(0) + 1e-12)
        both = left_out, left_out * factors
        was, now = (int((each.argmax(1) == known.labels).sum()) for each in both)
        self.state.prior_used = now >= was - 1
        scaled[known.indices] = labels[known.indices]
        return scaled if self.state.prior_used else labels

    def _learnt(self, labels: Tensor) -> Tensor:
        """Squared, so that the model learns each image's class and not only its odds."""
        return tempered(labels, 2)

    @property
    def _declines(self) -> bool:
        return False
