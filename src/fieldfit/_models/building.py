"""From the name of an architecture to a new model."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import nn

from fieldfit._core.errors import InputError
from fieldfit._core.preprocessing import Preprocessing, PreprocessingOptions
from fieldfit._core.task import CLASSIFICATION, SEGMENTATION
from fieldfit._models import networks
from fieldfit._models.backbones import Backbone, make_backbone
from fieldfit._models.completing import check_resize
from fieldfit._models.failures import refusing
from fieldfit._models.hybrid import HYBRID, hybrid_backbone
from fieldfit._models.model import BUILT_IN, Model, Origin
from fieldfit._models.probing import does_not_run, noise

DEFAULT_ARCH = {CLASSIFICATION: "resnet18.a1_in1k", SEGMENTATION: "fpn"}
BACKBONE_CONFIG = "backbone.json"
_DEFAULT_ENCODER = {"fpn": "resnet18.a1_in1k", "deeplabv2": "resnet101"}
_DIGITS = Preprocessing((28, 28), mean=(0.5,), std=(0.5,), augment=("shift", "rotate", "zoom"))
_COLOUR_DIGITS = replace(_DIGITS, size=(32, 32), mean=(0.5,) * 3, std=(0.5,) * 3)
# Small networks with no pretrained weights.
DIGIT_NETWORKS = {"lenet": (networks.lenet, _DIGITS), "dtn": (networks.dtn, _COLOUR_DIGITS)}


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
    config = None
    if arch in DIGIT_NETWORKS:
        build, own = DIGIT_NETWORKS[arch]
        preprocessing = options.applied_to(own)
        if min(preprocessing.size) < 16:
            raise InputError(f"{arch} needs images of at least 16 pixels. Raise --image-size.")
        network = build(len(classes), preprocessing.size)
    elif task_of(arch) == SEGMENTATION:
        network, own, config = _segmenter(arch, len(classes), options, pretrained, backbone_config)
        preprocessing = options.applied_to(own)
    else:
        plain = partial(make_backbone, num_classes=0)
        make = hybrid_backbone if arch.partition(":")[0] == HYBRID else plain
        backbone, own, config = make(arch, pretrained, options, backbone_config)
        preprocessing = options.applied_to(own)
        inputs = noise(preprocessing, images=1)
        problem, _ = does_not_run(arch, inputs)
        with refusing(problem, "Choose another --image-size or --arch."), torch.no_grad():
            width = backbone.eval()(inputs).shape[1]
        network = networks.BottleneckClassifier(backbone, width, len(classes))
    check_resize(task_of(arch), preprocessing, arch)
    origin = Origin(BUILT_IN, arch, {BACKBONE_CONFIG: json.dumps(config)} if config else {})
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
    kind = networks.DeepLabV2 if dilated else networks.PyramidSegmenter
    own = replace(own, resize="none", interpolation="bilinear")
    if dilated:
        own = replace(own, window=(512, 1024))
    return Backbone(kind(encoder, encoder.feature_info.channels(), classes), own, config)
