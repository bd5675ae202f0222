"""Choosing the images whose labels would teach a classifier most."""

from collections.abc import Sequence

import torch

from fieldfit._assess.verdict import Comparison
from fieldfit._methods.auto.constants import KERNEL_BLOCK, SURE_IMPORTANCE
from fieldfit._methods.auto.method import AutoLabeller
from fieldfit._methods.auto.spreading import choose_images
from fieldfit._tasks.classification.unknown import run_space

IMAGES_TO_LABEL = 50


def images_to_label(run: Comparison, groups: Sequence[Sequence[int]] = ()) -> list[int]:
    """Their indices, the most useful first. None is labelled yet, or a duplicate of another.

    Each of the `groups` of suspected strangers is asked about, unless it has a label already.
    """
    known, answered = run.known, torch.zeros(0, dtype=torch.long)
    auto = run.labeller.state if isinstance(run.labeller, AutoLabeller) else None
    space, copies = run_space(run)
    pool = copies.unique()
    if known is not None:
        answered = torch.cat([known.indices, known.classless])
        pool = pool[~torch.isin(pool, copies[answered])]
        unseen = pool[~torch.isin(pool, copies[known.skipped])]
        pool = unseen if len(unseen) else pool  # a table may list every image
    if not len(pool):
        return []
    members = torch.cat([answered, pool[:KERNEL_BLOCK]])  # the images' order is random
    importance = torch.ones(len(members))
    if auto and auto.step != "keep" and auto.labels is not None and auto.labels.ndim == 2:
        # Pseudo-labels that can be trusted also know where they are unsure.
        importance = 1 + SURE_IMPORTANCE - auto.labels[members].amax(1)
    rows = choose_images(space(members), len(answered), importance, IMAGES_TO_LABEL)
    chosen, askable = members[rows].tolist(), set(pool.tolist())
    covered = {*chosen[: IMAGES_TO_LABEL - len(groups)], *answered.tolist()}
    typical = (int(copies[group[0]]) for group in groups if covered.isdisjoint(group))
    further = [index for index in dict.fromkeys(typical) if index in askable]
    rest = [index for index in chosen if index not in further]
    return rest[: IMAGES_TO_LABEL - len(further)] + further
