"""From the name of an architecture to a new model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from fieldfit._core.errors import InputError, suggestion
from fieldfit._core.preprocessing import Preprocessing, PreprocessingOptions
from fieldfit._core.task import CLASSIFICATION, SEGMENTATION
from fieldfit._models import networks
from fieldfit._models.model import BUILT_IN, Model, Origin

LENET = "lenet"
DEFAULT_ARCH = {CLASSIFICATION: "resnet18.a1_in1k", SEGMENTATION: "fpn"}
_DEFAULT_ENCODER = {"fpn": "resnet18.a1_in1k", "deeplabv2": "resnet101"}
_DIGITS = Preprocessing((28, 28), mean=(0.5,), std=(0.5,), augment=("shift", "rotate", "zoom"))


def task_of(arch: str) -> str:
    """Segmentation architectures are `fpn` and `deeplabv2`, with an optional `:ENCODER`."""
    return SEGMENTATION if arch.partition(":")[0] in _DEFAULT_ENCODER else CLASSIFICATION


def build_model(
    arch: str, classes: Sequence[str], options: PreprocessingOptions, pretrained: bool
) -> Model:
    network: nn.Module
    if arch == LENET:
        preprocessing = options.applied_to(_DIGITS)
        if min(preprocessing.size) < 16:
            raise InputError("lenet needs images of at least 16 pixels. Raise --image-size.")
        network = networks.lenet(len(classes), preprocessing.size)
    elif task_of(arch) == SEGMENTATION:
        network, preprocessing = _segmenter(arch, len(classes), options, pretrained)
    else:
        backbone = _timm_network(arch, pretrained, num_classes=0)
        preprocessing = options.applied_to(_whole_frame(backbone))
        with torch.no_grad():
            width = backbone.eval()(torch.zeros(1, preprocessing.channels, *preprocessing.size))
        network = networks.BottleneckClassifier(backbone, width.shape[1], len(classes))
    origin = Origin(BUILT_IN, arch)
    return Model(network.eval(), tuple(classes), preprocessing, task_of(arch), ("head",), origin)


def _segmenter(
    arch: str, classes: int, options: PreprocessingOptions, pretrained: bool
) -> tuple[nn.Module, Preprocessing]:
    family, _, name = arch.partition(":")
    dilated = family == "deeplabv2"
    shape = {"output_stride": 8, "out_indices": (-1,)} if dilated else {"out_indices": 4}
    encoder = _timm_network(
        name or _DEFAULT_ENCODER[family], pretrained, features_only=True, **shape
    )
    kind = networks.DeepLabV2 if dilated else networks.PyramidSegmenter
    own = replace(_whole_frame(encoder), resize="none", interpolation="bilinear")
    if dilated:
        own = replace(own, window=(512, 1024))
    return kind(encoder, encoder.feature_info.channels(), classes), options.applied_to(own)


def _whole_frame(backbone: Any) -> Preprocessing:
    """The backbone's own input, but uncropped: a crop can cut away what decides the class."""
    config = backbone.pretrained_cfg
    return Preprocessing(
        size=tuple(config["input_size"][1:]),
        interpolation=config["interpolation"],
        mean=tuple(config["mean"]),
        std=tuple(config["std"]),
        augment=("crop", "flip"),
    )


def _timm_network(name: str, pretrained: bool, **arguments: Any) -> Any:
    import timm

    name = name.removeprefix("timm/")
    if not timm.is_model(name):
        known = [LENET, *_DEFAULT_ENCODER, *timm.list_models()]
        raise InputError(f"--arch '{name}' is unknown. {suggestion(name, known)}")
    return timm.create_model(name, pretrained=pretrained, **arguments)
