"""The strangers in a classifier's run: who they are, and what the result says of them."""

from functools import partial

import torch

from fieldfit._assess.verdict import Comparison
from fieldfit._methods.auto.constants import BLOCK
from fieldfit._methods.auto.method import AutoLabeller
from fieldfit._methods.auto.neighbours import centred_unit, originals_in_blocks
from fieldfit._methods.auto.spreading import Space
from fieldfit._methods.auto.strangers import Strangers, Told, find_strangers


def run_space(run: Comparison) -> tuple[Space, torch.Tensor]:
    """The best features that the run has, and each image's original."""
    features = run.before.features
    if isinstance(run.labeller, AutoLabeller):
        return partial(run.labeller.space, features), run.labeller.state.originals
    return (lambda rows: centred_unit(features[rows])), originals_in_blocks(features)


def strangers_of(run: Comparison, told: Told) -> Strangers:
    """Another method than `auto` set none aside, so its scores only inform."""
    if isinstance(run.labeller, AutoLabeller) and run.labeller.state.strangers is not None:
        return Strangers(*run.labeller.state.strangers)
    features, source = run.before.features, run.before.outputs.logits.softmax(1)
    blocks, (space, originals) = torch.arange(len(source)).split(BLOCK), run_space(run)
    found = find_strangers(features, space, source, originals, blocks, told, guided=False)
    return found._replace(set_aside=torch.zeros_like(found.set_aside))
