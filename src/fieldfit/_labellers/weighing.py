"""Measuring the evidence: whether a target's groups are the model's classes."""

from dataclasses import replace
from itertools import combinations
from statistics import fmean

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fieldfit._confidence.constants import (
    FADING,
    FEWEST_IMAGES,
    LARGE_CLASS,
    RELEVANT_KAPPA,
    SPLITS,
    UNSURE_CONFIDENCE,
)
from fieldfit._confidence.evidence import Evidence, Findings, cohen_kappa
from fieldfit._confidence.neighbours import typical_class_size
from fieldfit._labellers.consensus import READINGS, USUAL_READING, Consensus
from fieldfit._priors import Prior


def weigh(
    space: Tensor,
    source: Tensor,
    places: Tensor,
    prior: Prior | None = None,
    opinion: Tensor | None = None,
) -> tuple[Findings, str]:
    """Also gives the reading that was weighed. `space` has the distinct images, those at `places`.

    `source` holds the model's probabilities. An `opinion` takes their place in the consensus only:
    one that the guide has shaped would follow the guide's groups whatever they are.
    """
    source, opinion = source[places], (source if opinion is None else opinion)[places]
    answers = source.argmax(1)
    plain = len(places), _top_share(answers, source.shape[1], prior), float(source.amax(1).mean())
    if len(places) < FEWEST_IMAGES:
        return Findings(Evidence(*plain), places, answers), USUAL_READING
    consensus = Consensus(space, opinion)
    readings = {name: consensus.labels(prior, name).argmax(1) for name in READINGS}
    relevance = consensus.neighbours.kappa(answers)
    # A lost model's readings are rivals, and a mean would blur them. A prior settles the shares.
    reading = consensus.best_reading(readings, with_ties=relevance >= RELEVANT_KAPPA)
    reading = reading if prior is None else USUAL_READING
    soft = consensus.labels(prior, reading)
    labels = soft.argmax(1)
    halves = (_in_halves(space, opinion, prior, reading, seed) for seed in range(SPLITS))
    evidence = Evidence(
        *plain,
        support=float((labels == answers).double().mean()),
        relevance=relevance,
        cohesion=consensus.neighbours.kappa(labels),
        separation=consensus.separation(labels),
        readings=min(cohen_kappa(*pair) for pair in combinations(readings.values(), 2)),
        halves=fmean(cohen_kappa(labels, each) for each in halves),
    )
    if evidence.step() == "consensus" and needs_endorsing(evidence, prior):
        labels = consensus.endorsed(soft).argmax(1)
        evidence = replace(evidence, support=float((labels == answers).double().mean()))
    return Findings(evidence, places, labels), reading


def needs_endorsing(evidence: Evidence, prior: Prior | None) -> bool:
    """A prior keeps rare classes small. A lost model has no vote, and an unsure one little."""
    outvoted = evidence.firm and evidence.confidence < UNSURE_CONFIDENCE
    return prior is None and not evidence.lost and not outvoted


def weigh_powers(
    space: Tensor, source: Tensor, places: Tensor, prior: Prior | None, opinion: Tensor
) -> tuple[Findings, str, float]:
    """As `weigh`, with the power that the opinion is raised to.

    Large classes can speak for themselves, so there it fades, if the evidence stays firm. A rare
    class needs all of it, or its centroid would take over a part of a common one.
    """
    found, reading = weigh(space, source, places, prior, opinion)
    counts = found.labels.bincount(minlength=source.shape[1]).double()
    large = typical_class_size(found.labels) >= LARGE_CLASS
    if found.evidence.firm and large and counts.min() >= FADING * counts.mean():
        faded = weigh(space, source, places, prior, tempered(opinion, FADING))
        if faded[0].evidence.firm:
            return *faded, FADING
    return found, reading, 1.0


def tempered(probabilities: Tensor, power: float) -> Tensor:
    return probabilities if power == 1 else normalize(probabilities**power, p=1)


def _top_share(answers: Tensor, classes: int, prior: Prior | None) -> float:
    shares = answers.bincount(minlength=classes).double().numpy() / len(answers)
    allowed = shares if prior is None else prior.nearest_shares(shares)
    return float(min(shares.max(), allowed[shares.argmax()]))


def _in_halves(
    space: Tensor, opinion: Tensor, prior: Prior | None, reading: str, seed: int
) -> Tensor:
    labels = torch.empty(len(space), dtype=torch.long)
    for half in torch.randperm(len(space), generator=torch.Generator().manual_seed(seed)).chunk(2):
        labels[half] = Consensus(space[half], opinion[half]).labels(prior, reading).argmax(1)
    return labels
