"""Choosing the images whose labels would teach most."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fieldfit._teacher.constants import GUIDE_SHARE, LABEL_NOISE
from fieldfit._teacher.ood import suspect_groups
from fieldfit._teacher.posterior import Teacher

IMAGES_TO_LABEL = 50
_CANDIDATES = 2000  # a limit on work: their kernel is a square matrix
_NOISE = 2 * LABEL_NOISE  # it also stands for all that the kernel cannot explain


def groups_of_suspects(teacher: Teacher, score: Tensor) -> list[list[int]]:
    def features(rows: Tensor) -> Tensor:
        return teacher.sample.space(teacher.target.rows(rows)).joint

    return suspect_groups(features, score, teacher.originals, teacher.evidence.blank)


def images_to_label(
    teacher: Teacher, groups: Sequence[Sequence[int]] = (), count: int = IMAGES_TO_LABEL
) -> list[int]:
    """Their indices, the most useful first. None is labelled yet, or a duplicate of another.

    Each of the `groups` of suspects is asked about, unless it has a label already.
    """
    told, originals = teacher.evidence.annotations, teacher.originals
    pool = originals.unique()
    pool = pool[~torch.isin(pool, originals[torch.cat([told.answered, told.earlier])])]
    unseen = pool[~torch.isin(pool, originals[told.skipped])]
    pool = unseen if len(unseen) else pool  # a table may list every image
    if not len(pool):
        return []
    members = torch.cat([told.answered, pool[:_CANDIDATES]])  # the images' order is random
    guide, own = teacher.sample.see(teacher.target.rows(members)).features
    kernel = GUIDE_SHARE * guide @ guide.T + (1 - GUIDE_SHARE) * own @ own.T
    rows = least_variance(kernel, len(told.answered), count)
    chosen, askable = members[rows].tolist(), set(pool.tolist())
    covered = {*chosen[: count - len(groups)], *told.answered.tolist()}
    typical = (int(originals[group[0]]) for group in groups if covered.isdisjoint(group))
    further = [index for index in dict.fromkeys(typical) if index in askable]
    rest = [index for index in chosen if index not in further]
    return rest[: count - len(further)] + further


def least_variance(kernel: Tensor, labelled: int, count: int) -> list[int]:
    """Rows to label after the first `labelled` ones.

    Each is the one whose label most lowers the variance of all rows (Ji and Han, 2012). So any
    start of the list is a good choice of that length.
    """
    chosen: list[int] = []
    given, noise = kernel[:labelled, labelled:], _NOISE * torch.eye(labelled)
    explained = given.T @ torch.linalg.solve(kernel[:labelled, :labelled] + noise, given)
    covariance = kernel[labelled:, labelled:] - explained
    for _ in range(min(count, len(covariance))):
        variances = covariance.diagonal() + _NOISE
        gains = covariance.square().sum(0) / variances
        gains[chosen] = -1
        chosen.append(best := int(gains.argmax()))
        covariance -= covariance[best].outer(covariance[best] / variances[best])
    return [labelled + row for row in chosen]
