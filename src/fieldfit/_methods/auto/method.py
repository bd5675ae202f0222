"""`auto`: it measures the evidence once, then makes pseudo-labels as far as that supports."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import one_hot

from fieldfit._core.contracts import Batch, Embedding, Labeller, Outputs, Recipe, Setup, Targets
from fieldfit._core.errors import InputError
from fieldfit._core.progress import log
from fieldfit._core.task import SEGMENTATION, Stream
from fieldfit._core.validation import dumped, validated
from fieldfit._data.streams import ImageStream
from fieldfit._features.guide import DEFAULT_GUIDE, Guide
from fieldfit._methods.auto import constants
from fieldfit._methods.auto.consensus import DEFAULT_VARIANT, Consensus
from fieldfit._methods.auto.evidence import (
    AdaptationStep,
    Evidence,
    HeldOutTest,
    held_out_test,
    measure_with_tempering,
    tempered,
)
from fieldfit._methods.auto.guidance import (
    guide_trust,
    joint_space,
    name_alignment,
    name_logits,
    names_contradict,
    with_names,
    with_source_centroids,
)
from fieldfit._methods.auto.neighbours import cohen_kappa, originals, originals_in_blocks
from fieldfit._methods.auto.strangers import Strangers, Told, find_strangers
from fieldfit._methods.pixels.method import auto_for_pixels
from fieldfit._methods.shot import image_schedule
from fieldfit._methods.terms import cross_entropy_term
from fieldfit._priors import Prior, distance_to_prior, rectify_labels

_NO_GUIDE = "none"


def auto(setup: Setup, *, guide: str | None = None) -> Recipe:
    if setup.task.name == SEGMENTATION:
        return auto_for_pixels(setup, _guide(setup, guide))
    schedule = replace(image_schedule(setup), epochs_per_round=3)
    labeller = AutoLabeller(_guide(setup, guide), setup.prior)
    return Recipe(labeller, [cross_entropy_term(1.0)], schedule=schedule, guarded=True)


def with_stage_schedule(recipe: Recipe) -> Recipe:
    """A last stage on a frozen front bears larger steps, and so needs fewer epochs."""
    if not isinstance(recipe.labeller, AutoLabeller):
        return recipe
    quick = replace(recipe.schedule, epochs=6, epochs_per_round=2, batch_size=32, rate=0.1)
    return replace(recipe, schedule=quick)


def _guide(setup: Setup, name: str | None) -> Embedding | None:
    """The digit networks take none unless it is named: their images are too small for it."""
    assert setup.embedding is not None
    if name is not None:
        return None if name.lower() == _NO_GUIDE else setup.embedding(name)
    try:
        return None if setup.digit_network else setup.embedding(DEFAULT_GUIDE)
    except InputError as error:
        log.warning("Going on without a guide. %s", error.__cause__)
        return None


@dataclass(kw_only=True)
class AutoState:
    """What lasts from round to round. An alias is a field's name in checkpoints and run.json."""

    __pydantic_config__: ClassVar = {"arbitrary_types_allowed": True}

    # Decided once, from the source model.
    step: AdaptationStep = "consensus"
    guide_trust: float = 0.0
    variant: Annotated[str, Field(alias="reading")] = DEFAULT_VARIANT
    power: float = 1.0
    prior_used: bool | None = None
    name_alignment: float | None = None  # of a guide that reads text
    uses_names: bool = False
    evidence: Evidence | None = None
    # The distinct images that the evidence was measured on, and their consensus labels.
    reference: tuple[Tensor, Tensor] | None = None
    # A row for each image.
    initial: Annotated[Tensor, Field(alias="source")]
    originals: Tensor
    guide: Tensor | None = None
    strangers: tuple[Tensor, Tensor, Tensor] | None = None  # the fields of `Strangers`
    labels: Tensor | None = None
    certainty: float | None = None
    # With the user's labels: the fields of their `LabelFit`, and the first round's pseudo-labels.
    fit: tuple[float, Tensor, float, Tensor, bool] | None = None
    first_labels: Tensor | None = None
    # In the first round: the held-out images, their neighbours' labels and the source model's.
    held_out: Tensor | None = None
    votes: Annotated[tuple[Tensor, Tensor] | None, Field(alias="witnesses")] = None
    test: Annotated[tuple[int, int, int] | None, Field(alias="trial")] = None

    @property
    def set_aside(self) -> Tensor:
        if self.strangers is None:
            return torch.zeros(len(self.initial), dtype=torch.bool)
        return Strangers(*self.strangers).set_aside

    def held_out_test(self, predicted: Tensor) -> HeldOutTest | None:
        """Its result at the end of the first round, or within that round the one on `predicted`."""
        if self.held_out is not None and self.votes is not None:
            return held_out_test(*self.votes, predicted[self.held_out])
        return None if self.test is None else HeldOutTest(*self.test)


class AutoLabeller(Labeller):
    """Images come in a random order, so each block of them is a fair sample of the target.

    The evidence is measured on the first block, and blocks are labelled separately. Each round of a
    consensus uses the model's newest features, but always the source model's probabilities, since
    later ones only repeat the pseudo-labels.
    """

    stores_labels = True
    state: AutoState

    def __init__(self, guide: Embedding | None, prior: Prior | None) -> None:
        self.guide, self.prior, self.told = guide, prior, Told()
        self._source: ImageStream | None = None
        self._seen: list[Outputs] = []

    def start(self, learner: nn.Module, source: Stream | None) -> None:
        assert source is None or isinstance(source, ImageStream)
        self._source = source if self.guide else None

    def watch(self, batch: Batch, outputs: Outputs) -> None:
        assert outputs.features is not None
        self._seen.append(Outputs(outputs.logits.cpu(), outputs.features.cpu()))

    def settle(self, round_index: int) -> None:
        logits, features, blocks = self._take_seen()
        if round_index == 0:
            self._decide(features, logits.softmax(1), blocks)
            return
        self.state.test, self.state.held_out = self.state.held_out_test(logits.argmax(1)), None
        if self.state.step == "consensus":
            self._label(features, blocks)

    def _take_seen(self) -> tuple[Tensor, Tensor, Sequence[Tensor]]:
        """This round's logits and features, and the blocks of their indices."""
        logits, features = (torch.cat(column) for column in zip(*self._seen, strict=True))
        self._seen = []
        size = max(constants.BLOCK, constants.BLOCK_PER_CLASS * logits.shape[1])
        blocks = torch.arange(len(logits)).tensor_split(max(1, round(len(logits) / size)))
        return logits, features, blocks

    def targets(self, batch: Batch) -> Targets:
        """A stranger's target is uniform, as far as it is believed to be one."""
        state, held_out = self.state, self.state.held_out
        assert state.labels is not None
        labels, classes = self._learnt(state.labels[batch.indices]), state.initial.shape[1]
        if state.strangers is not None and (aside := state.set_aside[batch.indices]).any():
            labels = labels if labels.ndim == 2 else one_hot(labels, classes).float()
            doubt = aside * Strangers(*state.strangers).believed[batch.indices]
            labels = labels.lerp(torch.full_like(labels, 1 / classes), doubt[:, None])
        if held_out is None:
            return Targets(labels)
        return Targets(labels, torch.isin(batch.indices, held_out, invert=True).float())

    def _learnt(self, labels: Tensor) -> Tensor:
        return labels

    @property
    def _declines(self) -> bool:
        return self.state.step == "keep"

    def _decide(self, features: Tensor, source: Tensor, blocks: Sequence[Tensor]) -> None:
        """Choose the step from the source model's probabilities, and make the first labels."""
        state = self.state = AutoState(initial=source, originals=torch.arange(len(source)))
        first, prior, named = blocks[0], self.prior, None
        if len(source) >= constants.FEWEST_IMAGES:
            named = self._run_guide(features, len(first))
        compared = features if state.guide is None else state.guide
        state.originals = originals_in_blocks(compared, blocks)
        state.strangers = find_strangers(
            compared,
            partial(self.space, features),
            state.initial,
            state.originals,
            blocks,
            self.told,
            guided=state.guide is not None,
            class_vectors=self._class_vectors if state.uses_names else None,
        )
        ordinary = ~state.set_aside
        distinct = state.originals[first][ordinary[first] | ~ordinary[first].any()].unique()
        space, initial = self.space(features, distinct), state.initial[distinct]
        consensus = Consensus(space, initial) if len(distinct) > 2 else None
        informed = self._source is not None or named is not None
        if prior is not None and consensus is not None and len(distinct) >= constants.FEWEST_IMAGES:
            state.prior_used = not consensus.contradicts(prior)
            counts = source[ordinary].argmax(1).bincount(minlength=source.shape[1]).numpy()
            informed |= (
                state.prior_used and distance_to_prior(counts, prior) >= constants.TIE_MARGIN
            )
        found = measure_with_tempering(space, source[distinct], self._used_prior, initial)
        evidence = found.evidence
        if named is not None and not evidence.too_few:
            evidence = replace(evidence, names=cohen_kappa(named[distinct], found.labels))
        state.evidence, state.reference = evidence, (distinct, found.labels)
        state.step, state.variant = evidence.step(informed), found.variant
        state.power, state.initial = found.power, tempered(state.initial, found.power)
        if consensus is None or state.step == "keep":
            return
        labels = self._label(features, blocks)
        if state.step == "correct":  # a product of two distributions is overconfident
            state.certainty = consensus.neighbours.kappa(initial.argmax(1))
        neighbours = distinct[consensus.neighbours.indices[:: constants.SAMPLED_ONE_IN]]
        state.held_out = distinct[:: constants.SAMPLED_ONE_IN]
        state.votes = labels[neighbours].mode(1).values, source[state.held_out].argmax(1)

    def _run_guide(self, features: Tensor, block_size: int) -> Tensor | None:
        """It sees a sample first, and all images only if it is of use.

        If it goes by the classes' names, the labels that those alone give are returned.
        """
        if self.guide is None:
            return None
        state, source, count = self.state, self._source, len(features)
        sampled = min(block_size, max(constants.BLOCK, block_size) // constants.SAMPLED_ONE_IN)
        seen = self.guide(range(sampled))
        names = self._class_vectors
        if len(kept := originals(seen).unique()) > 2:
            state.guide_trust = guide_trust(seen[kept], features[kept], state.initial[kept])
            if names is not None:
                self._judge_names(seen[kept], names, state.initial[kept])
        log.info("The guide's features get %.0f%% of the weight.", 100 * state.guide_trust)
        if not (state.guide_trust or state.uses_names) and source is None:
            return None
        rest = [self.guide(range(sampled, count))] if sampled < count else []
        state.guide = torch.cat([seen, *rest])
        if source is not None and source.labels is not None:
            examples = self.guide(range(len(source)), source)
            state.initial = with_source_centroids(
                state.initial, state.guide, examples, source.labels
            )
        if names is None or not state.uses_names:
            return None
        logits = name_logits(state.guide, names)
        state.initial = with_names(state.initial, logits)
        return logits.argmax(1)

    def _judge_names(self, features: Tensor, names: Tensor, source: Tensor) -> None:
        state, fault = self.state, None
        state.name_alignment = name_alignment(features, names, source.mean(0))
        if state.name_alignment < constants.TELLING_NAMES:
            fault = "tell the guide nothing about these images"
        elif names_contradict(name_logits(features, names).argmax(1), source.argmax(1)):
            fault = "fit other classes of the model better than their own"
        state.uses_names = fault is None
        if fault:
            log.warning(
                f"The words for the classes {fault}, so they are not used. Check that the names, "
                "or --describe, say in plain English what each class looks like."
            )

    def _label(self, features: Tensor, blocks: Sequence[Tensor]) -> Tensor:
        """Set the pseudo-labels of all images, and give each one's class."""
        state, prior, ordinary = self.state, self._used_prior, ~self.state.set_aside
        soft = state.initial.clone()
        for block in blocks:
            kept = block[ordinary[block]]
            if len(kept) < len(block):  # the others may have a class after all
                soft[block] = self._labels_of(features, block, None)
            soft[kept] = self._labels_of(features, kept, prior)
        state.labels, state.certainty = soft, float(soft[ordinary].amax(1).mean())
        hard = soft.argmax(1)
        if prior is not None:
            rectified = rectify_labels((soft[ordinary].double() + 1e-9).log().numpy(), prior)
            hard[ordinary] = torch.from_numpy(rectified.labels)
            state.labels = hard
        return hard

    def _labels_of(self, features: Tensor, block: Tensor, prior: Prior | None) -> Tensor:
        """Duplicates would fill each other's neighbourhoods, so each takes its original's label."""
        state = self.state
        distinct, copies = state.originals[block].unique(return_inverse=True)
        if state.step == "correct" or len(distinct) <= 2:
            return state.initial[distinct][copies]
        consensus = Consensus(self.space(features, distinct), state.initial[distinct])
        if state.step == "smooth":
            return consensus.smoothed()[copies]
        labels = consensus.labels(prior, state.variant)
        veto = state.evidence is not None and state.evidence.allows_veto(prior)
        return (consensus.with_veto(labels) if veto else labels)[copies]

    @property
    def _class_vectors(self) -> Tensor | None:
        return self.guide.class_vectors if isinstance(self.guide, Guide) else None

    @property
    def _used_prior(self) -> Prior | None:
        return self.prior if self.state.prior_used else None

    def space(self, features: Tensor, indices: Tensor) -> Tensor:
        guide = None if self.state.guide is None else self.state.guide[indices]
        return joint_space(features[indices], guide, self.state.guide_trust)

    def choices(self) -> dict[str, Any]:
        stored = self.state_dict()
        names = ("step", "guide_trust", "reading", "power", "certainty", "prior_used")
        chosen = {name: stored[name] for name in names if name in stored}
        if self.state.name_alignment is not None:
            chosen |= {
                "name_alignment": stored["name_alignment"],
                "names_used": self.state.uses_names,
            }
        return chosen

    def state_dict(self) -> dict[str, Any]:
        return dumped(self.state)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        # The first release looked for no duplicates.
        self.state = validated(AutoState, {"originals": torch.arange(len(state["labels"]))} | state)
