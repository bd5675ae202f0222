"""Class-balanced self-training with the source data: CBST, CRST and their energy forms."""

from math import inf
from typing import Literal

from fieldfit._core.errors import InputError
from fieldfit._core.recipe import Recipe, Schedule, Setup, Statistics
from fieldfit._core.task import SEGMENTATION
from fieldfit._labellers.thresholds import RisingShare, Thresholds
from fieldfit._losses.regularisers import mrent, mrkld, mrl2
from fieldfit._methods.settings import require_between
from fieldfit._methods.source_free import for_pixels
from fieldfit._methods.terms import cross_entropy_term, energy_term, labelled_term

ENERGY_WEIGHT = 0.1
_REGULARISERS = {"mrkld": (mrkld, 0.1), "mrent": (mrent, 0.1), "mrl2": (mrl2, 0.025)}
_LRENT_WEIGHT = 0.25
_ROUNDS = 3


def self_training(
    setup: Setup,
    *,
    regulariser: Literal["none", "mrkld", "mrent", "mrl2", "lrent"] = "none",
    regulariser_weight: float | None = None,
    alpha: float = 0.0,
    share: float = 0.2,
    share_step: float = 0.05,
    most_share: float = 0.5,
    spatial_prior: bool = False,
    statistics: Statistics | None = None,
    match_colours: bool = True,
    epochs_per_round: int | None = None,
) -> Recipe:
    require_between(0, 1, share=share, share_step=share_step, most_share=most_share)
    require_between(0, inf, alpha=alpha, regulariser_weight=regulariser_weight)
    require_between(1, inf, epochs_per_round=epochs_per_round)
    pixels = setup.task.name == SEGMENTATION
    if spatial_prior and not pixels:
        raise InputError("spatial_prior serves segmentation only. Leave it out.")
    terms = [cross_entropy_term(1.0, "source"), cross_entropy_term(1.0)]
    if regulariser in _REGULARISERS:
        loss, usual = _REGULARISERS[regulariser]
        weight = usual if regulariser_weight is None else regulariser_weight
        terms.append(labelled_term(regulariser, weight, lambda logits, _: loss(logits)))
    if alpha:
        terms.append(energy_term(alpha))
    softness = (regulariser_weight or _LRENT_WEIGHT) if regulariser == "lrent" else 0.0
    rising = RisingShare(share, share_step, most_share)
    labeller = Thresholds(setup, rising, softness=softness, spatial_prior=spatial_prior)
    epochs_per_round = epochs_per_round or (1 if pixels else 2)
    schedule = Schedule(epochs=_ROUNDS * epochs_per_round, epochs_per_round=epochs_per_round)
    return Recipe(
        labeller,
        terms,
        trains=("backbone", "neck", "head"),
        schedule=for_pixels(schedule) if pixels else schedule,
        statistics=statistics or ("blended" if pixels else "batch"),
        matches_colours=pixels and match_colours,
    )
