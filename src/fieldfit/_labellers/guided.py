"""The labeller of `auto`, which goes as far as the evidence carries."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from fieldfit._confidence.constants import (
    BLOCK,
    BLOCK_PER_CLASS,
    FEWEST_IMAGES,
    SAMPLED_ONE_IN,
    TIE_MARGIN,
)
from fieldfit._confidence.evidence import Evidence, Findings
from fieldfit._confidence.held_out import Trial, try_on
from fieldfit._confidence.neighbours import originals
from fieldfit._confidence.shares import distance_to_prior
from fieldfit._core.progress import log
from fieldfit._core.recipe import Embedding, Labeller
from fieldfit._core.samples import Batch, Outputs, Targets
from fieldfit._labellers.consensus import Consensus
from fieldfit._labellers.examples import with_examples
from fieldfit._labellers.views import guide_trust, joint_space
from fieldfit._labellers.weighing import needs_endorsing, tempered, weigh_powers
from fieldfit._priors import Prior, rectify_labels

_CHOICES = ("step", "guide_trust", "reading", "power", "certainty", "prior_used")


class Guided(Labeller):
    """Images come in a random order, so each block of them is a fair sample of the target.

    The evidence is taken once, from the source model on the first block. Blocks are labelled apart.
    Each round of a consensus takes the model's newest features, but always the first opinion: later
    answers only echo. `examples` gives the guide's features of source images, and their labels.
    """

    stores_labels = True

    def __init__(
        self,
        guide: Embedding | None,
        prior: Prior | None,
        examples: Callable[[], tuple[Tensor, Tensor]] | None = None,
    ) -> None:
        self._guide, self._prior, self._examples = guide, prior, examples
        self._seen: list[Outputs] = []
        self._kept: dict[str, Any] = {}

    def watch(self, batch: Batch, outputs: Outputs) -> None:
        assert outputs.features is not None
        self._seen.append(Outputs(outputs.logits.cpu(), outputs.features.cpu()))

    def settle(self, round_index: int) -> None:
        logits, features = (torch.cat(column) for column in zip(*self._seen, strict=True))
        self._seen = []
        size = max(BLOCK, BLOCK_PER_CLASS * logits.shape[1])
        blocks = torch.arange(len(logits)).tensor_split(max(1, round(len(logits) / size)))
        if not self._kept:
            self._choose(features, logits.softmax(1), blocks)
            return
        if "held_out" in self._kept:
            self._kept["trial"] = tuple(self.trial(logits.argmax(1)) or ())
            del self._kept["held_out"]
        if self._kept["step"] == "consensus":
            self._label(features, blocks)

    def targets(self, batch: Batch) -> Targets:
        labels, held_out = self._kept["labels"][batch.indices], self._kept.get("held_out")
        if held_out is None:
            return Targets(labels)
        return Targets(labels, torch.isin(batch.indices, held_out, invert=True).float())

    @property
    def _declines(self) -> bool:
        return self._kept.get("step") == "keep"

    def findings(self) -> Findings | None:
        if "evidence" not in self._kept:
            return None
        return Findings(Evidence(**self._kept["evidence"]), *self._kept["reference"])

    def trial(self, answers: Tensor) -> Trial | None:
        """As it went before the held-out images joined the rest, or else by the newest answers."""
        if "held_out" in self._kept:
            votes, before = self._kept["witnesses"]
            return try_on(votes, before, answers[self._kept["held_out"]])
        return Trial(*self._kept["trial"]) if "trial" in self._kept else None

    def _label(self, features: Tensor, blocks: tuple[Tensor, ...]) -> None:
        kept, parts = self._kept, []
        prior = self._prior if kept.get("prior_used") else None
        found = self.findings()
        endorsing = found is not None and needs_endorsing(found.evidence, prior)
        for block in blocks:
            # Copies would fill each other's neighbourhoods, so they take their original's label.
            places, copies = kept["originals"][block].unique(return_inverse=True)
            opinion = kept["source"][places]
            if kept["step"] != "correct" and len(places) > 2:
                consensus = Consensus(self._space(features, places), opinion)
                if kept["step"] == "smooth":
                    opinion = consensus.smoothed()
                else:
                    opinion = consensus.labels(prior, kept["reading"])
                    opinion = consensus.endorsed(opinion) if endorsing else opinion
            parts.append(opinion[copies])
        labels = torch.cat(parts)
        kept |= {"labels": labels, "certainty": float(labels.amax(1).mean())}
        if prior is not None:
            best = rectify_labels((labels.double() + 1e-9).log().numpy(), prior).labels
            kept["labels"] = torch.from_numpy(best)

    def _space(self, features: Tensor, places: Tensor) -> Tensor:
        guide = self._kept["guide"][places] if "guide" in self._kept else None
        return joint_space(features[places], guide, self._kept["guide_trust"])

    def _choose(self, features: Tensor, answers: Tensor, blocks: tuple[Tensor, ...]) -> None:
        """Decide once, from the source model's outputs, what to believe."""
        kept, first, prior = self._kept, blocks[0], self._prior
        kept |= {"source": answers, "guide_trust": 0.0}
        if len(answers) >= FEWEST_IMAGES:
            self._ask_guide(features, first)
        view = kept.get("guide", features)
        kept["originals"] = torch.cat([b[originals(view[b])] for b in blocks])
        places, opinion = kept["originals"][first].unique(), kept["source"][first]
        space, informed = self._space(features, places), self._examples is not None
        consensus = Consensus(space, opinion[places]) if len(places) > 2 else None
        if prior is not None and consensus is not None and len(places) >= FEWEST_IMAGES:
            kept["prior_used"] = not consensus.contradicts(prior)
            counts = answers.argmax(1).bincount(minlength=answers.shape[1]).numpy()
            informed |= kept["prior_used"] and distance_to_prior(counts, prior) >= TIE_MARGIN
        believed = prior if kept.get("prior_used") else None
        found, reading, power = weigh_powers(space, answers[first], places, believed, opinion)
        kept["source"] = tempered(kept["source"], power)
        kept |= {"evidence": asdict(found.evidence), "reference": (places, found.labels)}
        kept |= {"step": found.evidence.step(informed), "reading": reading, "power": power}
        if consensus is not None and not self._declines:
            self._label(features, blocks)
            if kept["step"] == "correct":  # a product of two opinions overstates its own
                kept["certainty"] = consensus.neighbours.kappa(opinion[places].argmax(1))
            neighbours = places[consensus.neighbours.indices[::SAMPLED_ONE_IN]]
            labels = kept["labels"] if kept["labels"].ndim == 1 else kept["labels"].argmax(1)
            held_out = kept["held_out"] = places[::SAMPLED_ONE_IN]
            kept["witnesses"] = labels[neighbours].mode(1).values, answers[held_out].argmax(1)

    def _ask_guide(self, features: Tensor, first: Tensor) -> None:
        """It sees a sample first, and all images only if it is of use."""
        if self._guide is None:
            return
        kept, count = self._kept, len(features)
        trial = min(len(first), max(BLOCK, len(first)) // SAMPLED_ONE_IN)
        seen = self._guide(range(trial))
        if len(places := originals(seen).unique()) > 2:
            kept["guide_trust"] = guide_trust(
                seen[places], features[places], kept["source"][places]
            )
        log.info("The guide counts %.0f%% in what looks alike.", 100 * kept["guide_trust"])
        if kept["guide_trust"] or self._examples is not None:
            rest = [self._guide(range(trial, count))] if trial < count else []
            kept["guide"] = torch.cat([seen, *rest])
        if self._examples is not None:
            kept["source"] = with_examples(kept["source"], kept["guide"], *self._examples())

    def choices(self) -> dict[str, Any]:
        return {name: self._kept[name] for name in _CHOICES if name in self._kept}

    def state_dict(self) -> dict[str, Any]:
        return self._kept

    def load_state_dict(self, state: dict[str, Any]) -> None:
        # A checkpoint without a step is that of a full consensus, over all images.
        whole = {"step": "consensus", "originals": torch.arange(len(state["labels"]))}
        self._kept = whole | state
