"""The views of a segmenter that `auto` labels by: its best scale, and BatchNorm's statistics."""

import copy
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from fieldfit._core.contracts import Outputs
from fieldfit._core.progress import log
from fieldfit._engine.batch_norm import batch_norms, refresh
from fieldfit._engine.devices import seeded
from fieldfit._engine.inference import infer
from fieldfit._engine.job import Job
from fieldfit._methods.pixels.method import PixelLabeller
from fieldfit._tasks.segmentation.evidence import OTHER_SCALE, has_moved
from fieldfit._tasks.segmentation.streams import FrameStream
from fieldfit._tasks.segmentation.tiles import TestTime, averaged_logits

_SMALLEST_SCALE, _LARGEST_SCALE = 1 / 8, 4.0
_FRAMES = 8
_FEWEST_NORMS = 5  # a transformer may have a few in its head, which see little of a shift
_LEAST_NEARING = 0.02  # chosen so that CamVid keeps its scale by day


@torch.no_grad()
def with_teacher(job: Job, labeller: PixelLabeller, test_time: TestTime) -> Job:
    """The job at the best scale, which its model keeps."""
    assert isinstance(job.target, FrameStream)
    model = job.learner.eval().model
    source = copy.deepcopy(model)
    with seeded(job.seed, -2):
        scale = _best_scale(job, job.target, model.preprocessing.scale)
        if scale != model.preprocessing.scale:
            log.info("The frames suit the model best at %g times their size.", scale)
        model.preprocessing = replace(model.preprocessing, scale=scale)
        job = replace(job, target=(frames := job.target.at_scale(scale)))
        others = _with_both_statistics(job)
    smaller = replace(test_time, scales=(OTHER_SCALE,), flip=False)

    def probabilities(tile: Tensor) -> Outputs:
        own = job.learner.eval()(tile).logits
        further = [averaged_logits(other, tile, smaller) for other in others]
        return Outputs(_mean_probabilities([own, *further]))

    labeller.predictions = partial(infer, job.task, probabilities, frames, "Predicting")
    can_tell = len(batch_norms(job.learner)) >= _FEWEST_NORMS
    labeller.finds_no_shift = lambda: can_tell and not has_moved(source, model)
    return job


def _with_both_statistics(job: Job, batches: int = 4) -> list[nn.Module]:
    """The source's are wrong under a shift, and the target's also remove what the frames show."""
    source, fresh = copy.deepcopy(job.learner), copy.deepcopy(job.learner)
    refresh(replace(job, learner=fresh), batches)
    return [source, fresh] if batch_norms(source) else [source]


def _mean_probabilities(maps: list[Tensor]) -> Tensor:
    resized = (interpolate(logits, maps[0].shape[-2:], mode="bilinear") for logits in maps)
    return torch.stack([logits.softmax(1) for logits in resized]).mean(0)


def _best_scale(job: Job, frames: FrameStream, own: float) -> float:
    """Halve or double while two signs agree, since each alone also follows the kind of scene.

    BatchNorm's inputs must vary more nearly as they did in training, and the model be surer.
    """

    def mismatch(scale: float) -> float:
        return _variance_mismatch(job.learner, sample(scale))

    def sample(scale: float) -> Tensor:
        return frames.at_scale(scale).plain(torch.arange(min(len(frames), _FRAMES)))

    def confidence(scale: float) -> float:
        networks = _with_both_statistics(replace(job, target=frames.at_scale(scale)), 1)
        logits = [torch.cat([net(x[None]).logits for x in sample(scale)]) for net in networks]
        return float(_mean_probabilities(logits).amax(1).mean())

    if len(frames) < 2 or not batch_norms(job.learner):
        return own
    start = mismatch(own)
    for factor in (0.5, 2.0):
        scale, current = own, start
        while current > _LEAST_NEARING and _SMALLEST_SCALE <= scale * factor <= _LARGEST_SCALE:
            nearer = mismatch(scale * factor)
            if nearer > current - _LEAST_NEARING or confidence(scale * factor) <= confidence(scale):
                break
            scale, current = scale * factor, nearer
        if scale != own:
            return scale
    return own


def _variance_mismatch(network: nn.Module, frames: Tensor) -> float:
    """The mean squared logarithm of each channel's deviation over its stored one."""
    seen: dict[nn.Module, list[Tensor]] = {}

    def watch(norm: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        values = inputs[0][..., None].flatten(2)
        seen.setdefault(norm, []).append(torch.stack([values, values.square()]).mean((1, 3)))

    with ExitStack() as hooks:
        for norm in batch_norms(network):
            if norm.track_running_stats:
                hooks.enter_context(norm.register_forward_pre_hook(watch))
        for frame in frames:
            network(frame[None])
    layers = []
    for layer, moments in seen.items():
        mean, square = torch.stack(moments).mean(0)
        ratio = ((square - mean**2).clamp(min=0) + 1e-5) / (layer.get_buffer("running_var") + 1e-5)
        layers.append(float((ratio.log() / 2).square().mean()))
    return sum(layers) / max(len(layers), 1)
