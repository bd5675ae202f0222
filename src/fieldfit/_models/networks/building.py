"""The networks that `train` builds, by name. Each is a backbone, a neck and a head."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate
from torch.nn.utils.parametrizations import weight_norm

from fieldfit._core.errors import InputError, refusing
from fieldfit._core.preprocessing import Preprocessing, PreprocessingOptions
from fieldfit._core.sharing import shareable
from fieldfit._core.task import CLASSIFICATION, SEGMENTATION
from fieldfit._models.completing import check_resize
from fieldfit._models.model import BUILT_IN, Model, Origin
from fieldfit._models.networks.backbones import HYBRID, Backbone, hybrid_backbone, make_backbone
from fieldfit._models.probing import does_not_run, noise

BOTTLENECK_WIDTH = 256
BACKBONE_CONFIG = "backbone.json"
_DEFAULT_ENCODER = {"fpn": "resnet18.a1_in1k", "deeplabv2": "resnet101"}
_DIGITS = Preprocessing((28, 28), mean=(0.5,), std=(0.5,), augment=("shift", "rotate", "zoom"))
_COLOUR_DIGITS = replace(_DIGITS, size=(32, 32), mean=(0.5,) * 3, std=(0.5,) * 3)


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


# Small networks with no pretrained weights.
DIGIT_NETWORKS = {"lenet": (lenet, _DIGITS), "dtn": (dtn, _COLOUR_DIGITS)}


def is_digit_network(model: Model) -> bool:
    return model._origin.arch in DIGIT_NETWORKS


def is_whole_network(arch: str) -> bool:
    """Whether `arch` names a whole network of fieldfit's, and not a backbone of a library."""
    return arch in DIGIT_NETWORKS or arch.partition(":")[0] in _DEFAULT_ENCODER


def task_of(arch: str) -> str:
    """Segmentation architectures are `fpn` and `deeplabv2`, with an optional `:ENCODER`."""
    return SEGMENTATION if arch.partition(":")[0] in _DEFAULT_ENCODER else CLASSIFICATION


def build_model(
    arch: str,
    classes: Sequence[str],
    options: PreprocessingOptions,
    pretrained: bool,
    backbone_config: dict[str, Any] | None = None,
) -> Model:
    """`backbone_config` is what a saved model kept of a backbone that came from a folder."""
    network: nn.Module
    family, config = arch.partition(":")[0], None
    if arch in DIGIT_NETWORKS:
        build, own = DIGIT_NETWORKS[arch]
        preprocessing = options.applied_to(own)
        if min(preprocessing.size) < 16:
            raise InputError(f"{arch} needs images of at least 16 pixels. Raise --image-size.")
        network = build(len(classes), preprocessing.size)
    elif family in _DEFAULT_ENCODER:
        network, own, config = _segmenter(arch, len(classes), options, pretrained, backbone_config)
        preprocessing = options.applied_to(own)
    else:
        plain = partial(make_backbone, num_classes=0)
        make = hybrid_backbone if family == HYBRID else plain
        backbone, own, config = make(arch, pretrained, options, backbone_config)
        preprocessing = options.applied_to(own)
        inputs = noise(preprocessing, images=1)
        problem, _ = does_not_run(arch, inputs)
        with refusing(problem, "Choose another --image-size or --arch."), torch.no_grad():
            width = backbone.eval()(inputs).shape[1]
        network = BottleneckClassifier(backbone, width, len(classes))
    check_resize(task_of(arch), preprocessing, arch)
    name = "+".join(map(shareable, arch.split("+") if family == HYBRID else [arch]))
    origin = Origin(BUILT_IN, name, {BACKBONE_CONFIG: json.dumps(config)} if config else {})
    return Model(network.eval(), tuple(classes), preprocessing, task_of(arch), ("head",), origin)


def _segmenter(
    arch: str,
    classes: int,
    options: PreprocessingOptions,
    pretrained: bool,
    config: dict[str, Any] | None,
) -> Backbone:
    family, _, name = arch.partition(":")
    dilated = family == "deeplabv2"
    shape = {"output_stride": 8, "out_indices": (-1,)} if dilated else {"out_indices": 4}
    encoder, own, config = make_backbone(
        name or _DEFAULT_ENCODER[family], pretrained, options, config, features_only=True, **shape
    )
    kind = DeepLabV2 if dilated else PyramidSegmenter
    own = replace(own, resize="none", interpolation="bilinear")
    if dilated:
        own = replace(own, window=(512, 1024))
    return Backbone(kind(encoder, encoder.feature_info.channels(), classes), own, config)
