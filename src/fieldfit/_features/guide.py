"""A second, pretrained model that only helps to label. It sees the whole image, in colour."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import median

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fieldfit._core.contracts import Stream, Task
from fieldfit._core.errors import InputError, RunError
from fieldfit._core.preprocessing import Preprocessing
from fieldfit._core.progress import track
from fieldfit._data.cache import ImageCache, read_images
from fieldfit._data.listing import Listing
from fieldfit._data.streams import ImageStream
from fieldfit._engine.devices import has_bfloat16
from fieldfit._features.frozen import CachedEncoder, features_of
from fieldfit._models.model import Model, device_of, weights_digest
from fieldfit._models.networks.encoders import Encoders, load_encoders

NO_GUIDE = "none"
DEFAULT_GUIDE = "facebook/dinov2-small"
TEXT_GUIDE = "google/siglip-base-patch16-224"
_MOST_ENLARGEMENT = 4  # tiny images gain nothing from more, and cost its square
_MOST_PATCHES = 1024  # of a frame, since the cost of attention grows with their square
_AT_ONCE_ON_A_CPU = 8  # a transformer's larger batches fall out of the processor's cache


@dataclass
class Guide:
    """A run's `Embedding`. `prompts` has a sentence for each class, if the guide reads text."""

    name: str
    encoders: Encoders
    task: Task
    target: Callable[[], ImageStream]
    prompts: Sequence[str]
    exact: bool = False  # in 32 bits, as a model that is made of it will be

    def __call__(self, indices: Sequence[int], images: Stream | None = None, /) -> Tensor:
        images = self.target() if images is None else images
        assert isinstance(images, ImageStream)
        seen = images.as_seen_by(self.used)
        return features_of(self._remembered, self.task, seen, indices, "Running the guide")

    def preprocessing(self, image_side: float) -> Preprocessing:
        """For images with this longer side. Only some networks take any size."""
        own, patch = self.encoders.preprocessing, self.encoders.patch
        if patch is None:
            return own
        side = -(-int(min(max(own.size), _MOST_ENLARGEMENT * image_side)) // patch) * patch
        return replace(own, size=(side, side))

    def forward(self, pixels: Tensor) -> Tensor:
        size = _AT_ONCE_ON_A_CPU if pixels.device.type == "cpu" else len(pixels)
        with nullcontext() if self.exact else _halved(pixels.device):
            return torch.cat([self.encoders.images(part).float() for part in pixels.split(size)])

    def frame_size(self, size: tuple[int, int]) -> tuple[int, int]:
        """The size at which it sees a frame: about the frame's own, in whole patches."""
        patch, side = self.encoders.patch, math.sqrt(math.prod(size))
        assert patch is not None
        least = min(max(self.encoders.preprocessing.size), _MOST_ENLARGEMENT * side)
        factor = min(max(side, least), _MOST_PATCHES**0.5 * patch) / side
        height, width = (min(max(1, round(n * factor / patch)), _MOST_PATCHES) for n in size)
        return height * patch, width * patch

    @torch.no_grad()
    def patches(self, index: int, frames: ImageStream | None = None) -> Tensor:
        """Of one of the target's frames, or of other `frames`, as features × rows × columns."""
        frames = self._frames if frames is None else frames
        height, width = self.frame_size(frames.full_sizes[index])
        whole = replace(self.encoders.preprocessing, resize="squash", crop_share=1.0)
        pixels = frames.read_again(index, replace(whole, size=(height, width)))
        patch = self.encoders.patch or 1
        rows = self._remembered_patches(pixels).view(height // patch, width // patch, -1)
        return rows.permute(2, 0, 1).cpu()

    @cached_property
    def _remembered_patches(self) -> CachedEncoder:
        def flat(pixels: Tensor) -> Tensor:
            with _halved(pixels.device):
                return self.encoders.images.patches(pixels).float().flatten(1)

        return CachedEncoder(flat, lambda: f"patches of {self._digest()}")

    @cached_property
    def _frames(self) -> ImageStream:
        return self.target()

    @cached_property
    @torch.no_grad()
    def class_vectors(self) -> Tensor | None:
        """Their products with an image's unit features are its logits, by the classes' names."""
        if (text := self.encoders.text) is None:
            return None
        read = CachedEncoder(text, lambda: weights_digest(text, "text"))
        parts = text.tokens(self.prompts).split(self.task.batch_size)
        rows = [read(part).cpu() for part in track(parts, "Reading the class names", len(parts))]
        return text.scale * normalize(torch.cat(rows))

    @cached_property
    def used(self) -> Preprocessing:
        """The preprocessing for this run's images."""
        return self.preprocessing(median(map(max, self.target().full_sizes)))

    @cached_property
    def _remembered(self) -> CachedEncoder:
        return CachedEncoder(self.forward, self._digest)

    def _digest(self) -> str:
        images = self.encoders.images
        halved = has_bfloat16(next(images.parameters()).device) and not self.exact
        return weights_digest(images, f"bfloat16: {halved}")


@dataclass
class Guides:
    """Loads guides by name for one run, and lists them. It is the run's `Setup.embedding`."""

    model: Model
    classes: Sequence[str]
    task: Task
    target: Listing
    descriptions: Mapping[str, str] = field(default_factory=dict)
    loaded: dict[str, Guide] = field(default_factory=dict)
    sample: ImageCache | None = None  # where the run takes only a part of the target

    def __call__(self, name: str) -> Guide:
        """The guide is loaded now, so that a wrong name is refused before any image is read."""
        try:
            encoders = load_encoders(name, device_of(self.model))
        except (InputError, RunError) as error:
            message = str(error).replace("--arch", "--guide")
            raise InputError(f"{message} To go without a guide, give --guide none.") from error
        prompts = [_prompt(self.descriptions.get(each) or _words(each)) for each in self.classes]
        self.loaded[name] = Guide(name, encoders, self.task, self._target_stream, prompts)
        return self.loaded[name]

    def _target_stream(self) -> ImageStream:
        used = self.model.preprocessing
        cache = read_images(self.target, used) if self.sample is None else self.sample
        return ImageStream(cache, used, device_of(self.model))


def _halved(device: torch.device) -> AbstractContextManager[object]:
    """Features that only rank neighbours can afford 16 bits, which triples the speed."""
    return torch.autocast(device.type, torch.bfloat16) if has_bfloat16(device) else nullcontext()


def _prompt(words: str) -> str:
    """A description that ends in a full stop is a whole sentence."""
    words = " ".join(words.lower().split())
    return words if words.endswith(".") else f"a photo of {words}."


def _words(name: str) -> str:
    """`corn-rust`, `corn_rust` and `CornRust` are two words, which a tokenizer would join."""
    return re.sub(r"[_/.-]+|(?<=[a-z])(?=[A-Z])", " ", name)
