"""What BatchNorm divides by. Images of another domain never move the running statistics."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from fieldfit._core.progress import track
from fieldfit._engine.job import Job

_FRAMES_AT_ONCE = 8
_BATCHES_TO_MEASURE, _BATCHES_TO_WEIGH = 32, 4  # means over so many pixels have long settled
_LEAST_SHIFT = 0.5  # in standard deviations of the images: the usual bound for a medium effect
_Watcher = Callable[[_BatchNorm, Tensor], None]


def batch_norms(network: nn.Module) -> list[_BatchNorm]:
    return [layer for layer in network.modules() if isinstance(layer, _BatchNorm)]


def _stored(norm: _BatchNorm) -> tuple[Tensor, Tensor]:
    return norm.get_buffer("running_mean"), norm.get_buffer("running_var")


@torch.no_grad()
def prepare_statistics(job: Job) -> None:
    kind = job.recipe.statistics
    if kind in ("fresh", "blended") and job.target is not None and len(job.target) > 1:
        weight = 1.0 if kind == "fresh" else _target_weight(job)
        if weight:
            _move_towards_target(job, weight)


@torch.no_grad()
def refresh(job: Job, batches: int) -> None:
    if len(job.target or ()) > 1:
        _move_towards_target(job, 1.0, batches)


@torch.no_grad()
def refresh_if_shifted(job: Job) -> None:
    """For a front that is then frozen. A few hundred images settle its statistics."""
    assert job.target is not None
    shift, variety = _shift_and_variety(job, 2)
    if shift > _LEAST_SHIFT**2 * variety:
        _move_towards_target(job, 1.0, _BATCHES_TO_WEIGH)


def _target_weight(job: Job) -> float:
    """Half of the part of the shift that the target's own variety does not explain.

    Statistics also move with what the frames show, and removing that does harm. A shift no
    larger than the differences between frames is taken to be of this kind.
    """
    shift, variety = _shift_and_variety(job, _BATCHES_TO_WEIGH)
    return (1 - variety / shift) / 2 if shift > variety else 0.0


def _shift_and_variety(job: Job, batches: int) -> tuple[float, float]:
    """Squared distances of the layers' means: the target's from the source's, and its images'."""
    means: dict[_BatchNorm, list[Tensor]] = defaultdict(list)

    def watch(norm: _BatchNorm, inputs: Tensor) -> None:
        mean, variance = _stored(norm)
        means[norm].append((inputs.mean(2) - mean) / (variance + norm.eps).sqrt())

    _show_target(job, watch, batches)
    layers = [torch.cat(frames) for frames in means.values()]
    shift = sum(float(layer.mean(0).square().mean()) for layer in layers)
    return shift, sum(float(layer.var(0).mean()) for layer in layers)


def _move_towards_target(job: Job, weight: float, batches: int = _BATCHES_TO_MEASURE) -> None:
    """Each layer is measured behind layers that have moved already."""
    source: dict[_BatchNorm, Tensor] = {}
    seen: dict[_BatchNorm, list[Tensor]] = defaultdict(list)

    def watch(norm: _BatchNorm, inputs: Tensor) -> None:
        source.setdefault(norm, torch.stack(_stored(norm)))
        seen[norm].append(torch.stack(torch.var_mean(inputs, (0, 2))[::-1]))
        moved = source[norm].lerp(torch.stack(seen[norm]).mean(0), weight)
        for stored, value in zip(_stored(norm), moved, strict=True):
            stored.copy_(value)

    _show_target(job, watch, batches)


def _show_target(job: Job, watch: _Watcher, most_batches: int) -> None:
    """`watch` sees each layer's inputs before it runs, as images × channels × places."""
    assert job.target is not None
    norms = [norm for norm in batch_norms(job.learner.eval()) if norm.track_running_stats]
    if not norms:
        return
    size = max(_FRAMES_AT_ONCE, job.task.batch_size)
    sample = torch.randperm(len(job.target))[: size * most_batches]
    batches = sample.tensor_split(-(-len(sample) // size))
    with ExitStack() as hooks:
        for norm in norms:
            hooks.enter_context(
                norm.register_forward_pre_hook(lambda n, x: watch(n, x[0][..., None].flatten(2)))
            )
        for indices in track(batches, "Measuring statistics", len(batches)):
            job.learner(job.target.plain(indices))


@contextmanager
def normalising(job: Job, view: str) -> Iterator[None]:
    """Put the learner in training mode for one view."""
    norms, statistics = batch_norms(job.learner.train()), job.recipe.statistics
    foreign = view in job.labelled and job.labelled[view].foreign
    # A few chosen images of the target are no fair batch of it, so they use its running statistics.
    chosen = view in job.labelled and not foreign and job.target is not None
    momenta = [norm.momentum for norm in norms]
    for norm in norms:
        norm.train((statistics == "batch" and not chosen) or (statistics == "fresh" and foreign))
        norm.momentum = 0.0 if foreign else norm.momentum
    try:
        yield
    finally:
        for norm, momentum in zip(norms, momenta, strict=True):
            norm.momentum = momentum
