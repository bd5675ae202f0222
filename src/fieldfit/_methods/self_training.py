"""Self-training with class-balanced thresholds, which serves pixels as well as images.

CBST, CRST and their energy forms train on the source data too. `teacher` and `bn` need none.
"""

from dataclasses import replace
from typing import Annotated, Literal

from annotated_types import Ge

from fieldfit._core.contracts import EnergyForm, Recipe, Schedule, Setup, Statistics
from fieldfit._core.errors import InputError
from fieldfit._core.validation import Fraction, Weight
from fieldfit._losses import mrent, mrkld, mrl2
from fieldfit._methods.teacher import Teacher
from fieldfit._methods.terms import (
    bounded_energy_term,
    cross_entropy_term,
    energy_term,
    evidential_term,
    labelled_term,
)
from fieldfit._methods.thresholds import ROUNDS, RisingShare, SettlingThresholds, Thresholds

ENERGY_WEIGHT = 0.1
_REGULARISERS = {"mrkld": (mrkld, 0.1), "mrent": (mrent, 0.1), "mrl2": (mrl2, 0.025)}
_LRENT_WEIGHT = 0.25


def self_training(
    setup: Setup,
    *,
    regulariser: Literal["none", "mrkld", "mrent", "mrl2", "lrent"] = "none",
    regulariser_weight: Weight | None = None,
    alpha: Weight = 0.0,
    energy: EnergyForm | None = None,
    share: Fraction = 0.2,
    share_step: Fraction = 0.05,
    most_share: Fraction = 0.5,
    spatial_prior: bool = False,
    statistics: Statistics | None = None,
    match_colours: bool = True,
    epochs_per_round: Annotated[int, Ge(1)] | None = None,
) -> Recipe:
    if spatial_prior:
        setup.task.check_supports("spatial_prior")
    terms = [cross_entropy_term(1.0, "source"), cross_entropy_term(1.0)]
    if regulariser in _REGULARISERS:
        loss, usual = _REGULARISERS[regulariser]
        weight = usual if regulariser_weight is None else regulariser_weight
        terms.append(labelled_term(regulariser, weight, lambda logits, _: loss(logits)))
    if alpha:
        bounded = (energy or setup.task.defaults.energy) == "bounded"
        terms.append((bounded_energy_term if bounded else energy_term)(alpha))
    softness = (regulariser_weight or _LRENT_WEIGHT) if regulariser == "lrent" else 0.0
    rising = RisingShare(share, share_step, most_share)
    defaults = setup.task.defaults
    kind = SettlingThresholds if defaults.labels_drift else Thresholds
    labeller = kind(setup, rising, softness=softness, spatial_prior=spatial_prior)
    epochs = epochs_per_round or defaults.self_training.epochs_per_round
    return Recipe(
        labeller,
        terms,
        trains=("backbone", "neck", "head"),
        schedule=replace(defaults.self_training, epochs=ROUNDS * epochs, epochs_per_round=epochs),
        statistics=statistics or defaults.self_training_statistics,
        matches_colours=defaults.matches_colours and match_colours,
    )


def teacher(setup: Setup, *, share: Fraction = 0.5, momentum: Fraction = 0.97) -> Recipe:
    """An averaged teacher labels by class thresholds, once: further rounds erode small classes."""
    labeller = Teacher(Thresholds(setup, RisingShare(share, 0.05, 0.8)), momentum)
    size, statistics = (
        setup.task.defaults.teacher_batch_size,
        setup.task.defaults.teacher_statistics,
    )
    schedule = Schedule(
        epochs=2, epochs_per_round=2, batch_size=size, rate=2.5e-3, optimiser="adam"
    )
    terms = [evidential_term(1.0)]
    return Recipe(labeller, terms, schedule=schedule, statistics=statistics)


def batch_norm(setup: Setup, *, statistics: Literal["fresh", "blended"] = "fresh") -> Recipe:
    """Fresh BatchNorm statistics and no training (AdaBN: Li et al., 2016). A baseline."""
    if setup.prior is not None:
        raise InputError("this method uses no prior. Drop --prior.")
    return Recipe(None, [], schedule=Schedule(epochs=0), statistics=statistics)
