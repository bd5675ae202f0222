"""The networks that `train` builds. Each is a backbone, a neck and a head."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate
from torch.nn.utils.parametrizations import weight_norm

BOTTLENECK_WIDTH = 256


class BottleneckClassifier(nn.Module):
    """SHOT's source model (Liang, Hu and Feng, 2020): a bottleneck and a weight-normalised head."""

    def __init__(self, backbone: nn.Module, width: int, classes: int, dropout: float = 0.0) -> None:
        super().__init__()
        bottleneck, head = nn.Linear(width, BOTTLENECK_WIDTH), nn.Linear(BOTTLENECK_WIDTH, classes)
        for layer in (bottleneck, head):
            nn.init.xavier_normal_(layer.weight)
            nn.init.zeros_(layer.bias)
        self.backbone = backbone
        self.neck = nn.Sequential(bottleneck, nn.BatchNorm1d(BOTTLENECK_WIDTH), nn.Dropout(dropout))
        self.head = weight_norm(head)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.neck(self.backbone(images)))


def lenet(classes: int, size: tuple[int, int]) -> BottleneckClassifier:
    backbone = nn.Sequential(
        nn.Conv2d(1, 20, 5),
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Conv2d(20, 50, 5),
        nn.Dropout2d(0.5),
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Flatten(),
    )
    height, width = (((side - 4) // 2 - 4) // 2 for side in size)
    return BottleneckClassifier(backbone, 50 * height * width, classes, dropout=0.5)


def dtn(classes: int, size: tuple[int, int]) -> BottleneckClassifier:
    """SHOT's network for SVHN."""
    layers: list[nn.Module] = []
    for inputs, outputs, dropout in ((3, 64, 0.1), (64, 128, 0.3), (128, 256, 0.5)):
        convolution = nn.Conv2d(inputs, outputs, 5, stride=2, padding=2)
        layers += [convolution, nn.BatchNorm2d(outputs), nn.Dropout2d(dropout), nn.ReLU()]
    height, width = (-(-side // 8) for side in size)
    backbone = nn.Sequential(*layers, nn.Flatten())
    return BottleneckClassifier(backbone, 256 * height * width, classes, dropout=0.5)


def _block(inputs: int, outputs: int, kernel: int) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class _Pyramid(nn.Module):
    """Merges an encoder's maps from the coarsest to the finest (Lin et al., 2017)."""

    def __init__(self, widths: Sequence[int], width: int) -> None:
        super().__init__()
        self.lateral = nn.ModuleList(_block(inputs, width, 1) for inputs in reversed(widths))
        self.merge = nn.ModuleList(_block(width, width, 3) for _ in widths[1:])

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        merged, *finer = (layer(x) for layer, x in zip(self.lateral, maps[::-1], strict=True))
        for merge, detail in zip(self.merge, finer, strict=True):
            merged = merge(detail + interpolate(merged, detail.shape[-2:], mode="bilinear"))
        return merged


class PyramidSegmenter(nn.Module):
    """The light default. Its logits have the stride of the encoder's finest map, usually 4."""

    def __init__(self, encoder: nn.Module, widths: Sequence[int], classes: int) -> None:
        super().__init__()
        self.backbone = encoder
        self.neck = _Pyramid(widths, 64)
        self.head = nn.Conv2d(64, classes, 1)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.neck(self.backbone(images)))


class DeepLabV2(nn.Module):
    """Four dilated classifiers, summed, on an encoder of stride 8 (Chen et al., 2018)."""

    def __init__(self, encoder: nn.Module, widths: Sequence[int], classes: int) -> None:
        super().__init__()
        self.backbone = encoder
        self.head = nn.ModuleList(
            nn.Conv2d(widths[-1], classes, 3, padding=dilation, dilation=dilation)
            for dilation in (6, 12, 18, 24)
        )

    def forward(self, images: Tensor) -> Tensor:
        features = self.backbone(images)[-1]
        return torch.stack([branch(features) for branch in self.head]).sum(0)
