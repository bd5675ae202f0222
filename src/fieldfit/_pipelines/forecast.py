"""How long `adapt` will take on this CPU, from timing the networks on a few images."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import torch
from PIL import Image
from torch import Tensor

from fieldfit._core.contracts import Recipe
from fieldfit._core.options import TrainingOptions
from fieldfit._core.progress import log
from fieldfit._data.decoding import decode
from fieldfit._data.fitting import fit_frame, needed_side
from fieldfit._data.listing import Listing
from fieldfit._data.rasters import UnreadableImage
from fieldfit._engine.ranks import rank
from fieldfit._features.activations import VIEWS
from fieldfit._features.guide import Guide
from fieldfit._features.store import in_benchmark
from fieldfit._models.model import Model, device_of
from fieldfit._models.splitting import separate_backbone
from fieldfit._models.stages import WANTED_SHARE, LastStage
from fieldfit._tasks.base import BaseTask

_TIMED_IMAGES, _TIMED_PIXELS = 4, 8 * 224 * 224
_TRAINING_COST = 3.3  # of a forward pass: the backward one costs two, and BatchNorm the rest
_BFLOAT16_SHARE = 0.65  # measured on Zen 4
_SECONDS_A_STEP, _SECONDS_TO_FINISH = 0.006, 10
_LONG_SECONDS, _SLOW_READING_SECONDS = 300, 20


@dataclass(frozen=True)
class Forecast:
    """In seconds. `quicker` is the time that the run would take with the `option`."""

    reading: float
    working: float
    quicker: float | None = None
    option: str = ""

    def announce(self) -> None:
        seconds = self.reading + self.working
        message = f"Expected time on this CPU: {_in_words(seconds)}."
        if seconds > _LONG_SECONDS and self.quicker is not None and self.quicker < 0.7 * seconds:
            message += f" With {self.option}, it would be {_in_words(self.quicker)}."
        log.info("%s", message)


@contextmanager
def announcing_time(model: Model, estimate: Callable[[], Forecast]) -> Iterator[None]:
    """State the expected time once the images are accepted, or first if reading them is slow."""
    if device_of(model).type != "cpu" or in_benchmark.get() or not log.isEnabledFor(logging.INFO):
        yield
        return
    expected = estimate()
    if slow := expected.reading > _SLOW_READING_SECONDS:
        expected.announce()
    yield
    if not slow:
        expected.announce()


def forecast(
    model: Model,
    task: BaseTask,
    guides: Sequence[Guide],
    recipe: Recipe,
    images: Listing,
    options: TrainingOptions,
    learnt_from: int,
    stage: LastStage | None = None,
    by_patches: bool = False,
) -> Forecast:
    """It assumes that no features are in the cache. The run learns from some of the `images`.

    `by_patches` marks a segmenter's default, whose guide sees each frame in patches.
    """
    count, schedule = len(images.names), recipe.schedule
    seconds_to_read, sample = _reading(model, images)
    reading, cost = count * seconds_to_read, task.cost(model, sample, count)
    share_of_pixels = math.prod(cost.crop) / math.prod(cost.image)

    def one_pass(
        network: Callable[[Tensor], object], channels: int, size: tuple[int, int]
    ) -> float:
        return learnt_from / rank().total * _forward_seconds(network, channels, size)

    model.network.eval()
    # It is timed on a crop, which any segmenter accepts.
    own = one_pass(model, model.preprocessing.channels, cost.crop) / share_of_pixels
    steps = schedule.epochs * math.ceil(learnt_from / schedule.batch_size)
    fixed = _SECONDS_TO_FINISH + steps * _SECONDS_A_STEP + own * (count / learnt_from - 1)
    for guide in guides:
        seen = guide.preprocessing(max(sample.size if sample else cost.image))
        size = guide.frame_size(cost.image) if by_patches else seen.size
        fixed += one_pass(guide.forward, seen.channels, size)
    fast = fixed + own * (1 + ("source" in recipe.views))
    if options.freeze_backbone:
        return Forecast(reading, fast)
    labelling = 1 if recipe.remembers else math.ceil(schedule.epochs / schedule.epochs_per_round)
    if by_patches:
        labelling = 2  # once, and twice at half of the pixels
    training = schedule.epochs * len(recipe.views) * _TRAINING_COST * min(1, share_of_pixels)
    training *= _BFLOAT16_SHARE if options.bfloat16 else 1

    def from_share(share: float) -> float:
        passes = share * (training + labelling) + (1 - share) * VIEWS
        return fixed + (cost.other_passes + passes) * own

    if stage is not None or "--train last" in task.unsupported:
        return Forecast(reading, from_share(stage.share if stage else 1))
    # A built-in model's neck was made to be adapted. Any other model needs its last stage for that.
    if separate_backbone(model) is not None:
        return Forecast(reading, from_share(1), reading + fast, "--train head")
    return Forecast(reading, from_share(1), reading + from_share(WANTED_SHARE), "--train last")


def _reading(model: Model, images: Listing) -> tuple[float, Image.Image | None]:
    """The seconds to decode and resize an image, and one that was decoded."""
    preprocessing, count = model.preprocessing, len(images.names)
    image, seconds = None, []
    for place in range(0, count, math.ceil(count / _TIMED_IMAGES)):
        started = time.perf_counter()
        with suppress(UnreadableImage):
            item, side = images.fetch(place), needed_side(preprocessing)
            decoded = decode(item, preprocessing.channels, side).image
            fit_frame(decoded, preprocessing)
            image = decoded
        seconds.append(time.perf_counter() - started)
    return sorted(seconds)[(len(seconds) - 1) // 2], image


@torch.no_grad()
def _forward_seconds(
    network: Callable[[Tensor], object], channels: int, size: tuple[int, int]
) -> float:
    """For one image."""
    count = min(max(_TIMED_PIXELS // math.prod(size), 1), 64)
    pixels = torch.zeros(count, channels, *size)
    network(pixels[:2])  # the first call prepares its kernels
    started = time.perf_counter()
    network(pixels)
    return (time.perf_counter() - started) / count


def _in_words(seconds: float) -> str:
    if seconds < 90:
        return "about a minute" if seconds > 40 else "under a minute"
    if seconds < 90 * 60:
        return f"about {seconds / 60:.0f} minutes"
    return f"about {seconds / 3600:.0f} hours"
