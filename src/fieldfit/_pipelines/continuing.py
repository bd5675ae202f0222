"""Adapting a run again: one month's images must not outweigh all the months before."""

from dataclasses import dataclass, replace

import torch

from fieldfit._assess.drift import compare
from fieldfit._core.contracts import Outputs
from fieldfit._core.errors import InputError
from fieldfit._models.model import Model
from fieldfit._pipelines.planning import Plan
from fieldfit._runs.history import AdaptationHistory, digests_of, read_history
from fieldfit._runs.summary import KEPT_IMAGES, read_summary, summarise


@dataclass(frozen=True)
class Continuation:
    """What the model has learnt that still holds, and what this run adds."""

    earlier: AdaptationHistory
    now: AdaptationHistory
    drifted: bool

    @property
    def share(self) -> float:
        return self.earlier.share_of(self.now)

    @property
    def unseen(self) -> torch.Tensor:
        """For each of this run's images, whether no earlier run trained on it."""
        seen = set(self.earlier.seen)
        return torch.tensor([digest not in seen for digest in self.now.seen])

    @property
    def follows_labels(self) -> bool:
        """Whether the model's confidences came from labels, and this run has none."""
        return bool(self.earlier.taught) and not self.now.labels

    @property
    def keeps_calibration(self) -> bool:
        return self.follows_labels and self.earlier.labels > 0

    @property
    def reason(self) -> str | None:
        if self.drifted:
            return "The images have changed since the last run, so this run gets the whole weight."
        weighed = f"Beside what earlier runs taught, this run gets {self.share:.0%} of the weight."
        return weighed if self.share < 1 else None


def continuation_of(plan: Plan, outputs: Outputs) -> Continuation:
    """Only a guarded method builds on earlier runs, and only while the images look as they did."""
    earlier, cache, known = read_history(plan.model), plan.target.cache, plan.known
    given = [] if known is None else [*known.indices.tolist(), *known.ood.tolist()]
    places = [cache.places[index] for index in given]
    taught = digests_of(plan.images, places, plan.student or plan.model)
    now = AdaptationHistory(len(cache), len(given), taught, tuple(cache.short_digests()))
    drifted = plan.recipe.guarded and earlier.images > 0 and _images_changed(plan, outputs)
    rebuilt = plan.student is not None or bool(plan.settings.added_classes)
    if drifted or rebuilt or not plan.recipe.guarded:
        earlier = replace(earlier, images=0, labels=0)
    return Continuation(earlier, now, drifted)


def _images_changed(plan: Plan, outputs: Outputs) -> bool:
    try:
        then = read_summary(plan.model, plan.name)
    except InputError:  # there is none to compare with, which shows no change
        return False
    now = summarise(plan.model, plan.target, then.layers, KEPT_IMAGES, outputs)
    return compare(then.images, now.images).changed == "images"


@torch.no_grad()
def move_back(trained: Model, source: Model, share: float) -> None:
    """Keep this `share` of the change in the weights (Wortsman et al., 2022)."""
    earlier = source.network.state_dict()
    mixed = {
        name: earlier[name].lerp(value, share) if value.is_floating_point() else value
        for name, value in trained.network.state_dict().items()
    }
    trained.network.load_state_dict(mixed)
