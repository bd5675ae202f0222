"""The recipe of `train`: the same loop, with source labels alone."""

from fieldfit._core.recipe import Recipe, Schedule, Setup
from fieldfit._core.task import SEGMENTATION
from fieldfit._methods.terms import cross_entropy_term
from fieldfit._models.learners import LABEL_SMOOTHING


def supervised(setup: Setup) -> Recipe:
    if setup.task.name == SEGMENTATION:
        term = cross_entropy_term(1.0, "source")
        schedule = Schedule(
            epochs=16, batch_size=8, rate=5e-2, optimiser="adam", decay=_polynomial_decay
        )
    else:
        term = cross_entropy_term(1.0, "source", LABEL_SMOOTHING)
        schedule = Schedule(epochs=30)
    return Recipe(None, [term], trains=("backbone", "neck", "head"), schedule=schedule)


def _polynomial_decay(progress: float) -> float:
    """DeepLab's schedule, after a short warm-up for Adam."""
    return float(min(1, 0.1 + progress / 0.03) * (1 - progress) ** 0.9)
