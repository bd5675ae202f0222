"""A second, pretrained model that only helps to label."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from fieldfit._core.contracts import Embedding
from fieldfit._core.errors import InputError, RunError
from fieldfit._core.preprocessing import PreprocessingOptions
from fieldfit._core.task import Stream, Task
from fieldfit._data.cache import read_images
from fieldfit._data.listing import Listing
from fieldfit._data.streams import ImageStream
from fieldfit._engine.devices import has_bfloat16
from fieldfit._features.frozen import frozen_features
from fieldfit._models.model import Model, device_of
from fieldfit._models.networks.backbones import make_backbone

DEFAULT_GUIDE = "facebook/dinov2-small"
_MOST_ENLARGEMENT = 4  # tiny images gain nothing from more, and cost its square


@dataclass(frozen=True)
class Guides:
    """Loads guides by name for one run, and lists them. It is the run's `Setup.embedding`."""

    model: Model
    task: Task
    target: Listing
    loaded: dict[str, Model] = field(default_factory=dict)

    def __call__(self, name: str) -> Embedding:
        """The guide is loaded now, so that a wrong name is refused before any image is read."""
        try:
            guide = load_guide(name, self.model.preprocessing.size, device_of(self.model))
        except (InputError, RunError) as error:
            message = str(error).replace("--arch", "--guide")
            raise InputError(f"{message} To go without a guide, give --guide none.") from error
        self.loaded[name] = guide
        return partial(self._features, guide)

    def _features(
        self, guide: Model, indices: Sequence[int], images: Stream | None = None
    ) -> Tensor:
        if images is None:
            used = self.model.preprocessing
            images = ImageStream(read_images(self.target, used), used, device_of(self.model))
        assert isinstance(images, ImageStream)
        return frozen_features(guide, self.task, images, indices, "Running the guide")


class _Resizing(nn.Module):
    def __init__(self, backbone: nn.Module, size: tuple[int, int]) -> None:
        super().__init__()
        self.backbone, self.size = backbone, size

    def forward(self, images: Tensor) -> Tensor:
        if images.shape[-2:] != self.size:
            images = interpolate(images, self.size, mode="bilinear", antialias=True)
        if not has_bfloat16(images.device):
            return self.backbone(images)
        # Features that only rank neighbours can afford 16 bits, which triples the speed.
        with torch.autocast(images.device.type, torch.bfloat16):
            return self.backbone(images).float()


def load_guide(name: str, image_size: tuple[int, int], device: torch.device) -> Model:
    """A model without classes, which reads grey or colour pixels of the adapted model's size."""
    with torch.random.fork_rng(devices=[]):
        backbone, own, config = make_backbone(name, True, PreprocessingOptions(), num_classes=0)
    size = own.size
    if config and config.get("model_type") == "dinov2":  # others may take one size alone
        patch = config["patch_size"]
        side = -(-min(max(size), _MOST_ENLARGEMENT * max(image_size)) // patch) * patch
        size = side, side
    return Model(_Resizing(backbone, size).eval().to(device), (), own)
