"""The labeller of `auto`: a consensus in the model's own features and in a guide's."""

import math
from typing import Any

import torch
from torch import Tensor

from fieldfit._confidence.neighbours import directions
from fieldfit._core.progress import log
from fieldfit._core.recipe import Embedding, Labeller
from fieldfit._core.samples import Batch, Outputs, Targets
from fieldfit._labellers.consensus import USUAL_READING, Consensus
from fieldfit._priors import Prior, rectify_labels

_BLOCK, _BLOCK_PER_CLASS = 5000, 32
_TRIAL, _TRIAL_PER_CLASS = 1000, 16
_LEAST_TRUST = 0.25  # below it, the guide does not repay its cost
_SPLIT_GROUPS, _LOST_AGREEMENT = 0.03, 0.05


class Guided(Labeller):
    """Images come in a random order, so each block of them is a fair sample of the target.

    Blocks are labelled apart, which keeps time linear in the number of images. Each round takes
    the model's newest features, but always the source model's answers: later ones only echo.
    """

    stores_labels = True

    def __init__(self, guide: Embedding | None, prior: Prior | None) -> None:
        self._guide, self._prior = guide, prior
        self._seen: list[Outputs] = []
        self._kept: dict[str, Any] = {}

    def watch(self, batch: Batch, outputs: Outputs) -> None:
        assert outputs.features is not None
        self._seen.append(Outputs(outputs.logits.cpu(), outputs.features.cpu()))

    def settle(self, round_index: int) -> None:
        logits, features = (torch.cat(column) for column in zip(*self._seen, strict=True))
        self._seen = []
        count, classes = logits.shape
        if count < 3:  # too few to have neighbours
            self._kept["labels"] = logits.softmax(1)
            return
        block_size = max(_BLOCK, _BLOCK_PER_CLASS * classes)
        blocks = torch.arange(count).tensor_split(max(1, round(count / block_size)))
        if not self._kept:
            self._choose(features, logits.softmax(1), blocks[0])
        prior, reading = self._prior if self._kept["prior_used"] else None, self._kept["reading"]
        labels = torch.cat([self._consensus(features, b).labels(prior, reading) for b in blocks])
        self._kept |= {"labels": labels, "certainty": float(labels.amax(1).mean())}
        if prior is not None:
            best = rectify_labels((labels.double() + 1e-9).log().numpy(), prior).labels
            self._kept["labels"] = torch.from_numpy(best)

    def targets(self, batch: Batch) -> Targets:
        return Targets(self._kept["labels"][batch.indices])

    def _consensus(self, features: Tensor, block: Tensor) -> Consensus:
        space, trust = directions(features[block]), self._kept["guide_trust"]
        if trust:
            guided = math.sqrt(trust) * directions(self._kept["guide"][block])
            space = torch.cat([math.sqrt(1 - trust) * space, guided], dim=1)
        return Consensus(space, self._kept["source"][block])

    def _choose(self, features: Tensor, source: Tensor, block: Tensor) -> None:
        """Decide once, from the source model's outputs, what to believe."""
        self._kept = {"source": source, "guide_trust": 0.0}
        if self._guide is not None:
            trial = min(len(block), max(_TRIAL, _TRIAL_PER_CLASS * source.shape[1]))
            seen = self._guide(range(trial))
            if (trust := _trust(seen, features[:trial], source[:trial])) >= _LEAST_TRUST:
                rest = [self._guide(range(trial, len(source)))] if trial < len(source) else []
                self._kept |= {"guide": torch.cat([seen, *rest]), "guide_trust": trust}
            log.info("The guide has %.0f%% of the say.", 100 * self._kept["guide_trust"])
        consensus, prior = self._consensus(features, block), self._prior
        used = prior is not None and not _contradicts(consensus, source[block], prior)
        reading = USUAL_READING if used else consensus.best_reading()  # a prior settles the shares
        self._kept |= {"prior_used": used, "reading": reading}

    def choices(self) -> dict[str, Any]:
        names = ["guide_trust", "reading", "certainty"] + ["prior_used"] * (self._prior is not None)
        return {name: self._kept[name] for name in names if name in self._kept}

    def state_dict(self) -> dict[str, Any]:
        return self._kept

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._kept = state


def _trust(guide: Tensor, own: Tensor, source: Tensor) -> float:
    """Each view labels alone, and the one that leaves less disorder among neighbours leads.

    The source model's answers come from its own view and flatter it, so a tie goes to the guide.
    """

    def disorder(features: Tensor) -> float:
        consensus = Consensus(directions(features), source)
        return 1 + 1 / len(source) - consensus.neighbours.kappa(consensus.labels().argmax(1))

    odds = 3 * (disorder(own) / disorder(guide)) ** 4
    return odds / (1 + odds)


def _contradicts(consensus: Consensus, source: Tensor, prior: Prior) -> bool:
    """A wrong prior both splits groups of like images and overrules the model's answers."""
    free, held = (consensus.labels(each).argmax(1) for each in (None, prior))
    split = consensus.neighbours.kappa(free) - consensus.neighbours.kappa(held)
    free_agrees, held_agrees = ((each == source.argmax(1)).float().mean() for each in (free, held))
    return split > _SPLIT_GROUPS and float(free_agrees - held_agrees) > _LOST_AGREEMENT
