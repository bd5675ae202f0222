"""A second, pretrained model that only helps to label."""

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from fieldfit._core.preprocessing import PreprocessingOptions
from fieldfit._models.backbones import make_backbone
from fieldfit._models.model import Model
from fieldfit._models.precision import has_bfloat16

DEFAULT_GUIDE = "facebook/dinov2-small"
_MOST_ENLARGEMENT = 4  # tiny images gain nothing from more, and cost its square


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
