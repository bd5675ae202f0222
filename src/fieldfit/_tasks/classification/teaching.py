"""A classifier and the user's labels: which images to ask about, and what the answers show."""

import math
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from fieldfit._assess.verdict import (
    BETTER,
    UNCLEAR,
    WORSE,
    Assessment,
    Comparison,
    LabelFindings,
    Verdict,
)
from fieldfit._core.contracts import KnownLabels
from fieldfit._methods.auto import constants
from fieldfit._methods.auto.evidence import held_out_test
from fieldfit._methods.auto.method import AutoLabeller
from fieldfit._methods.auto.neighbours import centred_unit, originals
from fieldfit._methods.auto.spreading import LabelFit, Spread, choose_images, spread_labels

IMAGES_TO_LABEL = 50
_MOST_DOUBTED = 12


def images_to_label(run: Comparison) -> list[int]:
    """Indices of the images whose labels would teach most, the most useful first."""
    features, known = _features(run), run.known
    auto = run.labeller if isinstance(run.labeller, AutoLabeller) else None
    space = partial(auto.space, features) if auto else lambda rows: centred_unit(features[rows])
    answered = (
        torch.cat([known.indices, known.classless]) if known else torch.zeros(0, dtype=torch.long)
    )
    copies = auto.state.originals if auto else _originals(features)
    pool = copies.unique()
    pool = pool[~torch.isin(pool, copies[answered])]
    if known and len(fresh := pool[~torch.isin(pool, copies[known.skipped])]):
        pool = fresh
    if not len(pool):
        return []
    members = torch.cat([answered, pool[: constants.KERNEL_BLOCK]])  # the images' order is random
    importance = torch.ones(len(members))
    labels = auto.state.labels if auto else None
    if auto and auto.state.step != "keep" and labels is not None and labels.ndim == 2:
        # Pseudo-labels that can be trusted also know where they are unsure.
        importance = 1.3 - labels[members].amax(1)
    return members[
        choose_images(space(members), len(answered), importance, IMAGES_TO_LABEL)
    ].tolist()


def assess_with_labels(run: Comparison, known: KnownLabels, without: Assessment) -> Assessment:
    """Each label is predicted from the others, and that is compared with the source model.

    The spread labels then stand in for the truth on all other images. `without` is the label-free
    assessment, which counts only where the labels do not contradict it.
    """
    auto = run.labeller.state if isinstance(run.labeller, AutoLabeller) else None
    if auto and auto.fit and auto.labels is not None and auto.first_labels is not None:
        # The first round misses what the model learnt later, and the last one echoes the model.
        spread = Spread((auto.first_labels + auto.labels) / 2, LabelFit(*auto.fit))
    else:
        features, source = _features(run), run.before.outputs.logits.softmax(1)
        spread = spread_labels(
            lambda rows: centred_unit(features[rows]), source, _originals(features), known
        )
    predicted = spread.fit.left_out.argmax(1)
    test = held_out_test(known.labels, run.before.labels[known.indices], predicted)
    others = torch.isin(torch.arange(len(run.after.labels)), known.indices, invert=True)
    others |= not others.any()
    before, after = (
        float(spread.probabilities.gather(1, side.labels[:, None])[others].mean())
        for side in (run.before, run.after)
    )

    lead = test.won - test.lost
    clear = lead > constants.LABELLED_GAIN_DEVIATIONS * math.sqrt(test.won + test.lost)
    label_free = without.verdict.verdict
    if after - before >= constants.TIE_MARGIN and (clear or (label_free == BETTER and lead > 0)):
        verdict, reason = BETTER, "That is a clear gain, and the adapted model follows it."
    elif auto and test.failed:
        verdict, reason = WORSE, "That is a clear loss. Some of the labels may be wrong."
    # Another method may have moved from the spread labels because it knows better.
    elif after < before - constants.TIE_MARGIN and (auto or label_free == WORSE):
        verdict, reason = WORSE, "The adapted model fits what the labels imply worse than before."
    else:
        verdict, reason = (
            UNCLEAR,
            "The gain, if any, is too small to be sure of. More labels would tell.",
        )
    right = int((predicted == known.labels).sum())
    facts = (
        f"Each of your {test.images} labels was predicted from the others, and {right} came out "
        f"right. The source model gets {right - lead} right."
    )
    refusal = []
    # With too few images or classes, a model has much to lose on later ones.
    if (
        auto
        and (evidence := auto.evidence)
        and (evidence.too_few or evidence.one_class)
        and lead <= 0
    ):
        refusal = [
            facts,
            "So the labels show no gain, and nothing else supports adapting. Label more images.",
        ]
    warnings = without.verdict.warnings if run.prior is not None or verdict != BETTER else []
    return replace(
        without,
        verdict=Verdict(verdict, [facts, reason], warnings),
        readout=run.after.calibrated(after, others),
        source_readout=run.before.calibrated(before, others),
        refusal=refusal,
        on_labels=LabelFindings(test, _doubted(spread.fit.left_out, known)),
    )


def _doubted(left_out: Tensor, known: KnownLabels) -> list[tuple[int, int]]:
    """The labels that the other labels and similar images contradict, the most firmly first."""
    top, likelier = left_out.max(1)
    leads = top - left_out.gather(1, known.labels[:, None])[:, 0]
    rows = [row for row in leads.argsort(descending=True).tolist() if leads[row] > 0]
    return [(int(known.indices[row]), int(likelier[row])) for row in rows[:_MOST_DOUBTED]]


def _features(run: Comparison) -> Tensor:
    assert run.before.outputs.features is not None
    return run.before.outputs.features


def _originals(features: Tensor) -> Tensor:
    blocks = torch.arange(len(features)).split(constants.BLOCK)
    return torch.cat([block[originals(features[block])] for block in blocks])
