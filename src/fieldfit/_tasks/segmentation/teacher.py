"""The views of a segmenter that `auto` labels by: its best scale, and BatchNorm's statistics."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate, normalize

from fieldfit._core.contracts import Batch, Forward, Outputs
from fieldfit._core.progress import log
from fieldfit._engine.batch_norm import batch_norms, prepare_statistics, refresh
from fieldfit._engine.devices import seeded
from fieldfit._engine.inference import infer
from fieldfit._engine.job import Job
from fieldfit._models.model import Model
from fieldfit._models.splitting import Learner
from fieldfit._tasks.segmentation.evidence import OTHER_SCALE
from fieldfit._tasks.segmentation.streams import FrameStream
from fieldfit._tasks.segmentation.tiles import TestTime, averaged_logits

_SMALLEST_SCALE, _LARGEST_SCALE = 1 / 8, 4.0
_FRAMES, _SQUARE = 16, 14
_NO_MISMATCH, _NEARER, _COST_OF_THIN = 0.02, 0.9, 0.05
_LEAST_PROBABILITY = 1e-4


@torch.no_grad()
def settle(job: Job) -> None:
    """Give the job's model its best scale, and blended statistics."""
    assert isinstance(job.target, FrameStream)
    model = job.learner.eval().model
    with seeded(job.seed, -2):
        scale = _best_scale(job, job.target, model.preprocessing.scale)
        if scale != model.preprocessing.scale:
            log.info("The frames suit the model best at %g times their size.", scale)
        model.preprocessing = replace(model.preprocessing, scale=scale)
        recipe = replace(job.recipe, statistics="blended")
        prepare_statistics(replace(job, target=job.target.at_scale(scale), recipe=recipe))


def opinions(
    job: Job, source: Learner, tuned: Model | None, test_time: TestTime
) -> Iterator[tuple[Batch, Outputs]]:
    """Each frame's log probabilities by the job's model, and on smaller frames by the `source`.

    Thin classes would not survive those, and keep the probabilities of the whole frame. A model
    that was `tuned` on a few masks has half of the say: it also learns what is peculiar to them.
    """
    assert isinstance(job.target, FrameStream)
    network, smaller = job.learner.eval(), replace(test_time, scales=(OTHER_SCALE,), flip=False)
    others = _with_both_statistics(replace(job, learner=source.eval()))
    frames = job.target.plain(torch.arange(min(len(job.target), _FRAMES)))
    thin = thin_classes(torch.cat([network(x[None]).logits for x in frames]), frames.shape[-2:])

    def enlarged(forward: Forward, tile: Tensor) -> Tensor:
        """Before the softmax, since enlarged probabilities would thicken thin classes."""
        return interpolate(forward(tile).logits, tile.shape[-2:], mode="bilinear")

    def log_probabilities(tile: Tensor) -> Outputs:
        own = enlarged(network, tile)
        mean = _mean_probabilities([own, *(averaged_logits(x, tile, smaller) for x in others)])
        whole, broad = own.softmax(1), ~thin[:, None, None]
        shared = normalize(mean * broad, p=1) * (whole * broad).sum(1, keepdim=True)
        said = [shared.where(broad, whole)]
        if tuned is not None:
            said.append(enlarged(tuned, tile).softmax(1))
        return Outputs(torch.stack(said).clamp(min=_LEAST_PROBABILITY).log().mean(0))

    yield from infer(job.task, log_probabilities, job.target, "Predicting")


def thin_classes(logits: Tensor, size: Sequence[int]) -> Tensor:
    """Those that fill under half of the small square around a typical pixel of theirs."""
    squares, totals = torch.zeros(2, logits.shape[1], device=logits.device)
    for each in logits:
        labels = interpolate(each[None], tuple(size), mode="bilinear")[0].argmax(0)
        members = labels == torch.arange(len(each), device=each.device)[:, None, None]
        shares = avg_pool2d(members.float(), _SQUARE, ceil_mode=True)
        squares, totals = squares + shares.square().sum((1, 2)), totals + shares.sum((1, 2))
    return squares <= totals / 2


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

    BatchNorm's inputs must vary more nearly as they did in training, and the model be surer: the
    more so, the more of its classes are thin at the new scale.
    """

    def mismatch(scale: float) -> float:
        return _variance_mismatch(job.learner, sample(scale))

    def sample(scale: float) -> Tensor:
        return frames.at_scale(scale).plain(torch.arange(min(len(frames), _FRAMES)))

    def sure_and_thin(scale: float) -> tuple[float, float]:
        networks = _with_both_statistics(replace(job, target=frames.at_scale(scale)), 2)
        pixels = sample(scale)
        logits = [torch.cat([net(x[None]).logits for x in pixels]) for net in networks]
        thin = thin_classes(logits[0], pixels.shape[-2:])
        return sureness(_mean_probabilities(logits)), float(thin.float().mean())

    if len(frames) < 2 or not batch_norms(job.learner):
        return own
    start = mismatch(own)
    for factor in (0.5, 2.0):
        scale, current = own, start
        while current > _NO_MISMATCH and _SMALLEST_SCALE <= scale * factor <= _LARGEST_SCALE:
            nearer = mismatch(scale * factor)
            if nearer > _NEARER * current:
                break
            (new, thin), (old, _) = sure_and_thin(scale * factor), sure_and_thin(scale)
            if new <= old + _COST_OF_THIN * thin:
                break
            scale, current = scale * factor, nearer
        if scale != own:
            return scale
    return own


def sureness(probabilities: Tensor) -> float:
    """Each class's expected precision, averaged. Pixels get surer when a thin class vanishes."""
    by_class = probabilities.transpose(0, 1).flatten(1)
    return float((by_class.square().sum(1) / by_class.sum(1).clamp(min=1e-9)).mean())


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
