"""Keeping the classes that a site does not show.

Training pushes their outputs down, while the features still tell them apart (Mai et al., 2024). So
they get their old rows of the head back, and are raised as far as the site's images allow.
"""

import torch
from torch import Tensor

from fieldfit._assess.verdict import Predicted
from fieldfit._models.linear_head import (
    has_bias,
    has_linear_head,
    has_single_logit,
    head_rows,
    with_head_moved,
)
from fieldfit._models.model import Model
from fieldfit._teacher.posterior import Teacher

_FEW = 5  # a class is absent with fewer images than this, and under one in so many of an even share
_TAKEN = 0.01  # the share of the site's images that absent classes may take


def absent_classes(teacher: Teacher) -> Tensor:
    """For each class, whether it has no label and hardly any image."""
    counts = teacher.probabilities[teacher.distinct].argmax(1)
    counts = counts.bincount(minlength=teacher.probabilities.shape[1])
    absent = counts < min(_FEW, float(counts.float().mean()) / _FEW)
    return absent.index_fill(0, teacher.evidence.annotations.labels, False)


@torch.no_grad()
def with_absent_classes(student: Predicted, source: Model, teacher: Teacher) -> Predicted:
    """`source` has the student's classes. Those that a prior rules out stay down."""
    model, absent = student.model, absent_classes(teacher)
    if (prior := teacher.evidence.prior) is not None:
        absent &= torch.from_numpy(prior.upper > 0)
    if not (absent.any() and has_linear_head(model) and has_bias(model)) or has_single_logit(model):
        return student
    was, now = head_rows(source), head_rows(model)
    change = absent[:, None] * (was - was[~absent].mean(0) - now + now[~absent].mean(0))
    slopes, levels, rows = change[:, :-1].T, change[:, -1], teacher.distinct
    logits = student.outputs.logits[rows] + student.features[rows] @ slopes + levels
    leads = logits[:, ~absent].amax(1) - logits[:, absent].amax(1)
    theirs = float(absent[teacher.probabilities[rows].argmax(1)].float().mean())
    model = with_head_moved(
        model, slopes, levels + absent * leads.quantile(min(theirs + _TAKEN, 1))
    )
    return student.through_head_of(model)
