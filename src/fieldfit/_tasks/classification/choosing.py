"""Choosing the images whose labels would teach a classifier most."""

import torch

from fieldfit._assess.verdict import Comparison
from fieldfit._methods.auto.constants import KERNEL_BLOCK, SURE_IMPORTANCE
from fieldfit._methods.auto.method import AutoLabeller
from fieldfit._methods.auto.neighbours import centred_unit, originals_in_blocks
from fieldfit._methods.auto.spreading import choose_images

IMAGES_TO_LABEL = 50


def images_to_label(run: Comparison) -> list[int]:
    """Their indices, the most useful first. None is labelled yet, or a duplicate of another."""
    features, known, answered = run.before.features, run.known, torch.zeros(0, dtype=torch.long)
    auto = run.labeller if isinstance(run.labeller, AutoLabeller) else None
    copies = auto.state.originals if auto else originals_in_blocks(features)
    pool = copies.unique()
    if known is not None:
        answered = torch.cat([known.indices, known.classless])
        pool = pool[~torch.isin(pool, copies[answered])]
        unseen = pool[~torch.isin(pool, copies[known.skipped])]
        pool = unseen if len(unseen) else pool  # a table may list every image
    if not len(pool):
        return []
    members = torch.cat([answered, pool[:KERNEL_BLOCK]])  # the images' order is random
    space = auto.space(features, members) if auto else centred_unit(features[members])
    importance, labels = torch.ones(len(members)), auto.state.labels if auto else None
    if auto and auto.state.step != "keep" and labels is not None and labels.ndim == 2:
        # Pseudo-labels that can be trusted also know where they are unsure.
        importance = 1 + SURE_IMPORTANCE - labels[members].amax(1)
    return members[choose_images(space, len(answered), importance, IMAGES_TO_LABEL)].tolist()
