"""The parts that methods are made from. See docs/guides/extending.md."""

from fieldfit._core.contracts import (
    Batch,
    Labeller,
    Outputs,
    Recipe,
    Schedule,
    Setup,
    Step,
    Targets,
    Term,
)
from fieldfit._methods.shot import Centroids
from fieldfit._methods.teacher import Teacher
from fieldfit._methods.terms import (
    cross_entropy_term,
    energy_term,
    evidential_term,
    information_term,
    labelled_term,
)
from fieldfit._methods.thresholds import RisingShare, Thresholds

__all__ = [
    "Batch",
    "Centroids",
    "Labeller",
    "Outputs",
    "Recipe",
    "RisingShare",
    "Schedule",
    "Setup",
    "Step",
    "Targets",
    "Teacher",
    "Term",
    "Thresholds",
    "cross_entropy_term",
    "energy_term",
    "evidential_term",
    "information_term",
    "labelled_term",
]
