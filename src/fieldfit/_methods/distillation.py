"""TransDA and E-TransDA: SHOT and ES, labelled by an averaged teacher and distilled from it."""

from dataclasses import replace
from math import inf

from torch import Tensor

from fieldfit._core.errors import InputError
from fieldfit._core.recipe import Recipe, Setup
from fieldfit._labellers.centroids import Centroids
from fieldfit._labellers.teacher import Teacher
from fieldfit._losses.evidential import calibrated_log_softmax
from fieldfit._methods.centroid import es, shot
from fieldfit._methods.settings import require_between
from fieldfit._methods.terms import labelled_term, on_hard_labels

_AUTHORS_MOMENTUM = 0.001


def transda(
    setup: Setup, *, momentum: float = _AUTHORS_MOMENTUM, distillation_weight: float = 1.0
) -> Recipe:
    return _distilled(setup, shot(setup, remember=False), momentum, distillation_weight)


def e_transda(
    setup: Setup,
    *,
    gamma: float = 1.0,
    momentum: float = _AUTHORS_MOMENTUM,
    distillation_weight: float = 1.0,
) -> Recipe:
    return _distilled(setup, es(setup, gamma=gamma, remember=False), momentum, distillation_weight)


def _distilled(setup: Setup, recipe: Recipe, momentum: float, weight: float) -> Recipe:
    require_between(0, 1, momentum=momentum)
    require_between(0, inf, distillation_weight=weight)
    if setup.prior is not None:
        raise InputError("this method uses no prior. Drop --prior, or use auto.")

    def distillation(logits: Tensor, soft_labels: Tensor) -> Tensor:
        return -(soft_labels * calibrated_log_softmax(logits, recipe.gamma)).mean(1)

    terms = [
        *map(on_hard_labels, recipe.terms),
        labelled_term("distillation", weight, distillation),
    ]
    return replace(recipe, labeller=Teacher(Centroids(soft=True), momentum), terms=terms)
