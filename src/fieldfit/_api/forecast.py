"""How long `adapt` will take on this CPU, from timing the networks on a few images."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import torch

from fieldfit._api.options import Training
from fieldfit._api.scene import MOST_SAMPLED_FRAMES
from fieldfit._core.progress import log
from fieldfit._core.recipe import Recipe
from fieldfit._core.task import SEGMENTATION
from fieldfit._data.decoding import UnreadableImage, decode
from fieldfit._data.fitting import fit_frame, needed_side
from fieldfit._data.listing import Listing
from fieldfit._engine.ranks import rank
from fieldfit._models.model import Model

_TIMED_IMAGES, _TIMED_PIXELS = 4, 8 * 224 * 224
_TRAINING_COST = 3.3  # of a forward pass: the backward one costs two, and BatchNorm the rest
_BFLOAT16_SHARE = 0.65  # measured on Zen 4
_SECONDS_A_STEP, _SECONDS_TO_FINISH = 0.006, 10
_LONG_SECONDS = 300


@dataclass(frozen=True)
class Forecast:
    """In seconds. `frozen` is the time that --freeze-backbone would take, where it can serve."""

    reading: float
    working: float
    frozen: float | None = None

    def announce(self) -> None:
        seconds = self.reading + self.working
        message = f"Expected time on this CPU: {_in_words(seconds)}."
        if seconds > _LONG_SECONDS and self.frozen is not None and self.frozen < seconds / 2:
            message += f" The fast mode, --freeze-backbone, would take {_in_words(self.frozen)}."
        log.info("%s", message)


def forecast(
    model: Model, guides: Sequence[Model], recipe: Recipe, images: Listing, options: Training
) -> Forecast:
    count, schedule = len(images.names), recipe.schedule
    seconds_to_read, size = _reading(model, images)
    reading = count * seconds_to_read
    steps = schedule.epochs * math.ceil(count / schedule.batch_size)
    fixed = _SECONDS_TO_FINISH + steps * _SECONDS_A_STEP
    one_pass = count / rank().total * _forward_seconds(model, size)
    rounds = math.ceil(schedule.epochs / schedule.epochs_per_round)
    training = schedule.epochs * len(recipe.views) * _TRAINING_COST
    training *= _BFLOAT16_SHARE if options.bfloat16 else 1
    if model.task == SEGMENTATION:  # it trains on crops, and both models draw every mask
        cropped = min(1, math.prod(model.preprocessing.window) / math.prod(size))
        checking = 4 * min(1, MOST_SAMPLED_FRAMES / count)
        passes = rounds + training * cropped + checking + 2.5 * rank().total
        return Forecast(reading, fixed + passes * one_pass)
    fixed += sum(count / rank().total * _forward_seconds(guide, size) for guide in guides)
    fast = fixed + one_pass * (1 + ("source" in recipe.views))
    if options.freeze_backbone:
        return Forecast(reading, fast)
    passes = 3 + training + (1 if recipe.remembers else rounds)
    return Forecast(reading, fixed + passes * one_pass, reading + fast)


def _reading(model: Model, images: Listing) -> tuple[float, tuple[int, int]]:
    """The seconds to decode an image, and the size at which the network sees it."""
    preprocessing, size, seconds = model.preprocessing, model.preprocessing.size, []
    needed = needed_side(preprocessing)
    count = len(images.names)
    for place in range(0, count, math.ceil(count / _TIMED_IMAGES)):
        started = time.perf_counter()
        with suppress(UnreadableImage):
            image, _ = decode(images.fetch(place), preprocessing.channels, needed)
            height, width, _ = fit_frame(image, preprocessing).shape
            size = (height, width) if model.task == SEGMENTATION else size
        seconds.append(time.perf_counter() - started)
    return sorted(seconds)[(len(seconds) - 1) // 2], size


@torch.no_grad()
def _forward_seconds(model: Model, size: tuple[int, int]) -> float:
    """For one image. A frame's cost is taken from a window of it, which any segmenter accepts."""
    timed = model.preprocessing.window if model.task == SEGMENTATION else size
    count = min(max(_TIMED_PIXELS // math.prod(timed), 1), 64)
    pixels = torch.zeros(count, model.preprocessing.channels, *timed)
    model.network.eval()
    model(pixels)  # the first call prepares its kernels
    started = time.perf_counter()
    model(pixels)
    return (time.perf_counter() - started) / count * math.prod(size) / math.prod(timed)


def _in_words(seconds: float) -> str:
    if seconds < 90:
        return "about a minute" if seconds > 40 else "under a minute"
    if seconds < 90 * 60:
        return f"about {seconds / 60:.0f} minutes"
    return f"about {seconds / 3600:.0f} hours"
