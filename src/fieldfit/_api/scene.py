"""A model together with images that are ready for it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fieldfit._api.features import frozen_features
from fieldfit._api.options import Running
from fieldfit._core.errors import InputError
from fieldfit._core.samples import Outputs
from fieldfit._core.task import IGNORED, SEGMENTATION, Forward, Stream, Task
from fieldfit._data.cache import ImageCache, read_images
from fieldfit._data.class_labels import LabelledImages
from fieldfit._data.frame_stream import FrameStream
from fieldfit._data.layouts import LabelledFrames
from fieldfit._data.listing import Listing
from fieldfit._data.masks import MaskCache
from fieldfit._data.streams import FeatureStream, ImageStream
from fieldfit._engine.devices import choose_device
from fieldfit._engine.job import survey
from fieldfit._models.model import MODULE, Model
from fieldfit._tasks.classification import Classification
from fieldfit._tasks.segmentation import Segmentation, pixel_rows
from fieldfit._tasks.tiles import Testing, frame_logits

_MOST_SAMPLED_PIXELS, MOST_SAMPLED_FRAMES = 200_000, 32


def place_model(model: Model, running: Running, frozen: bool = False) -> Task:
    """Move the model to its device, and give the task that it serves."""
    model.network.to(choose_device(str(running.device)))
    if model._origin.kind != MODULE:  # a user's own forward may call `view`, which this breaks
        model.network.to(memory_format=torch.channels_last)
    if model.task != SEGMENTATION:
        if running.test_flip or tuple(running.test_scales) != (1.0,):
            raise InputError("--test-flip and --test-scales serve segmentation only. Drop them.")
        return Classification(running.batch_size or 64)
    if frozen:
        raise InputError("--freeze-backbone serves classification only. Drop it for a segmenter.")
    if len(model.classes) > IGNORED:
        raise InputError(
            f"The model has {len(model.classes)} classes; masks hold {IGNORED} at most."
        )
    multiple = model.preprocessing.side_multiple
    return Segmentation(Testing(multiple, tuple(running.test_scales), running.test_flip))


@dataclass(frozen=True)
class Scene:
    """With `frozen`, the stream holds the backbone's features in place of pixels."""

    task: Task
    cache: ImageCache
    stream: Stream
    frozen: bool = False

    def forward(self, model: Model) -> Forward:
        model.network.eval()
        return model._finish if self.frozen else model

    def outputs(self, model: Model, title: str = "Predicting") -> Outputs:
        """The rows of all images, or those of a sample of pixels."""
        if self.task.name != SEGMENTATION:
            parts = [o for _, o in survey(self.task, self.forward(model), self.stream, title)]
            features = [part.features.cpu() for part in parts if part.features is not None]
            return Outputs(torch.cat([part.logits.cpu() for part in parts]), torch.cat(features))
        frames = range(min(len(self.stream), MOST_SAMPLED_FRAMES))  # their order is random
        sample = [
            outputs.logits[:: 1 + len(outputs.logits) * len(frames) // _MOST_SAMPLED_PIXELS].cpu()
            for _, outputs in survey(self.task, self.forward(model), self.stream, title, frames)
        ]
        return Outputs(torch.cat(sample))

    @torch.no_grad()
    def pixel_logits(self, model: Model, index: int) -> Iterator[Tensor]:
        """The rows of one frame at its full size, in bands from the top down."""
        assert isinstance(self.task, Segmentation)
        assert isinstance(self.stream, FrameStream)
        frame, size = self.stream.frame(index), self.cache.full_sizes[index]
        for band in frame_logits(self.forward(model), frame, size, self.task.testing):
            yield pixel_rows(band).cpu()


def read_scene(model: Model, task: Task, listing: Listing, frozen: bool = False) -> Scene:
    return make_scene(model, task, read_images(listing, model.preprocessing, task.name), frozen)


def read_truth(
    model: Model, labelled: LabelledImages | LabelledFrames
) -> tuple[ImageCache, Tensor | MaskCache]:
    """The images of a labelled set, and their true labels in the same order."""
    cache = read_images(labelled.listing, model.preprocessing, model.task)
    if isinstance(labelled, LabelledImages):
        return cache, torch.from_numpy(labelled.labels[cache.places])
    return cache, MaskCache(labelled, cache.places, cache.full_sizes, model.classes)


def make_scene(
    model: Model,
    task: Task,
    cache: ImageCache,
    frozen: bool = False,
    truth: Tensor | MaskCache | None = None,
) -> Scene:
    """`truth` is given for source images alone."""
    device, preprocessing = model._device, model.preprocessing
    if task.name == SEGMENTATION:
        assert not isinstance(truth, Tensor)
        return Scene(task, cache, FrameStream(cache, preprocessing, device, truth))
    assert not isinstance(truth, MaskCache)
    pixels = ImageStream(cache, preprocessing, device, truth)
    if not frozen:
        return Scene(task, cache, pixels)
    features = frozen_features(model, task, pixels, range(len(pixels)), "Computing features")
    return Scene(task, cache, FeatureStream(features, device, truth), frozen=True)


def listing_order(cache: ImageCache) -> Sequence[int]:
    """The cache's indices in the order in which the user's images were listed."""
    return sorted(range(len(cache)), key=cache.places.__getitem__)
