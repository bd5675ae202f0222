"""Adapting a run again: one month's images must not outweigh all the months before."""

from dataclasses import dataclass, replace

import torch

from fieldfit._assess.drift import compare
from fieldfit._core.contracts import Outputs
from fieldfit._core.errors import InputError
from fieldfit._core.progress import log
from fieldfit._models.model import Model
from fieldfit._pipelines.planning import Plan
from fieldfit._runs.lessons import Lessons, digests, read_lessons
from fieldfit._runs.summary import KEPT_IMAGES, read_summary, summarise


@dataclass(frozen=True)
class Months:
    """What the model has learnt that still holds, and what this run adds."""

    earlier: Lessons
    now: Lessons

    @property
    def share(self) -> float:
        return self.earlier.share_of(self.now)

    @property
    def keeps_calibration(self) -> bool:
        """An estimate from earlier labels beats a new one from none."""
        return self.earlier.labels > 0 and not self.now.labels


def months_of(plan: Plan, outputs: Outputs) -> Months:
    """Only a guarded method builds on earlier runs, and only while the images look as they did."""
    earlier, cache, known = read_lessons(plan.model), plan.target.cache, plan.known
    given = [] if known is None else [*known.indices.tolist(), *known.classless.tolist()]
    now = Lessons(len(cache), len(given), digests(plan.images, (cache.places[i] for i in given)))
    if earlier.images and (not plan.recipe.guarded or _images_changed(plan, outputs)):
        earlier = replace(earlier, images=0, labels=0)
    return Months(earlier, now)


def _images_changed(plan: Plan, outputs: Outputs) -> bool:
    try:
        then = read_summary(plan.model, plan.name)
    except InputError:  # there is none, or it is for other preprocessing
        return True
    now = summarise(plan.model, plan.target, then.layers, KEPT_IMAGES, outputs)
    if changed := compare(then.images, now.images).changed == "images":
        log.info("The images have changed since the last run, so this run gets the whole weight.")
    return changed


@torch.no_grad()
def move_back(trained: Model, source: Model, share: float) -> None:
    """Keep this `share` of the change in the weights (Wortsman et al., 2022)."""
    earlier = source.network.state_dict()
    mixed = {
        name: earlier[name].lerp(value, share) if value.is_floating_point() else value
        for name, value in trained.network.state_dict().items()
    }
    trained.network.load_state_dict(mixed)
