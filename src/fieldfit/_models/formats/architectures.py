"""A weights file with `--arch`: a timm, torchvision, smp or transformers architecture."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from torch import nn

from fieldfit._core.errors import InputError, refusing, suggestion
from fieldfit._core.preprocessing import Preprocessing, PreprocessingOptions
from fieldfit._models.formats import smp_folder, timm_folder, transformers_folder
from fieldfit._models.formats.raw_model import RawModel, channels_of, with_channels
from fieldfit._models.hub import architecture_folder, names_a_repository
from fieldfit._models.model import Origin
from fieldfit._models.weights import matching
from fieldfit._models.weights.files import Weights

STATE_DICT = "state-dict"
_TORCHVISION = "torchvision"
_UNUSUAL_WIDTH = 7  # no inner layer has it, so the layers that do are heads


def from_weights(
    arch: str,
    weights: Weights,
    classes: int | None,
    options: PreprocessingOptions,
    where: str,
    pooling: str | None = None,
) -> RawModel:
    """Only timm's networks have a choice of `pooling`."""
    if names_a_repository(arch):
        folder = architecture_folder(arch)
        with refusing(f"--arch {arch} is no transformers model", "Give an architecture's name."):
            return transformers_folder.from_weights(folder, weights, classes, where)
    tried = []
    with refusing(f"--arch {arch} cannot be built", "Check it, and --image-size."):
        for raw, own in _candidates(arch, weights, classes or _UNUSUAL_WIDTH, options, pooling):
            faults = matching.misfits(raw.network, matching.unwrapped(own, raw.network)[0])
            tried.append((sum(map(len, faults)), raw, own))
            if not any(faults):
                break
    _, nearest, weights = min(tried, key=lambda attempt: attempt[0])
    matching.fill(
        nearest.network,
        weights,
        f"{where} does not fit {nearest.origin.arch}",
        "Check --arch and --image-size. For an architecture of your own, use "
        "fieldfit.load(path, network=module) in Python.",
    )
    return nearest


def _candidates(
    arch: str, weights: Weights, outputs: int, options: PreprocessingOptions, pooling: str | None
) -> Iterator[tuple[RawModel, Weights]]:
    """Each with the weights under its own keys. resnet18 is in both libraries, and keys decide."""
    library, _, name = arch.replace("timm/", "timm:").partition(":")
    if not name:
        library, name = "", library
    if library == smp_folder.SMP:
        yield _smp(name, weights, outputs), weights
        return
    import timm
    from torchvision import models

    torchvision_names = models.list_models(models) + models.list_models(models.segmentation)
    in_torchvision = library in ("", _TORCHVISION) and name in torchvision_names
    in_timm = library in ("", timm_folder.TIMM) and timm.is_model(name)
    if in_torchvision and not (pooling and in_timm):
        yield _torchvision(name, weights, outputs, options), weights
    if in_timm:
        yield _timm(name, weights, outputs, options, pooling)
    if not in_torchvision and not in_timm:
        known = [*torchvision_names, *timm.list_models(), "smp:Unet:resnet34"]
        raise InputError(f"--arch '{arch}' is unknown. {suggestion(name, known)}")


def _smp(name: str, weights: Weights, outputs: int) -> RawModel:
    decoder, _, encoder = name.partition(":")

    def build(outputs: int, channels: int) -> nn.Module:
        shape = {"encoder_name": encoder or "resnet34", "classes": outputs, "in_channels": channels}
        return smp_folder.create(decoder, shape)

    return smp_folder.describe(matching.tailored(build, weights, outputs))


def _timm(
    name: str, weights: Weights, outputs: int, options: PreprocessingOptions, pooling: str | None
) -> tuple[RawModel, Weights]:
    from timm.models import get_pretrained_cfg

    published = get_pretrained_cfg(name)
    settings = {"input_size": (3, 224, 224)} if published is None else published.to_dict()
    own = timm_folder.preprocessing_of(settings)
    shape: dict[str, Any] = {"global_pool": pooling} if pooling else {}
    shape |= {"img_size": _size(own, options)} if settings.get("fixed_input_size") else {}

    def build(outputs: int, channels: int) -> nn.Module:
        return timm_folder.create(name, outputs, channels, shape)

    network = matching.tailored(build, weights, outputs)
    if (renamed := timm_folder.modernised(weights, network)) is not weights:
        network = matching.tailored(build, renamed, outputs)
    raw = _assumed(network, f"{timm_folder.TIMM}:{name}", own)
    return replace(raw, origin=replace(raw.origin, pooling=pooling)), renamed


def _torchvision(
    name: str, weights: Weights, outputs: int, options: PreprocessingOptions
) -> RawModel:
    from torchvision import models

    auxiliary = any("aux" in key.lower() for key in weights)
    shape: dict[str, Any] = {}
    if name in models.list_models(models.segmentation):
        own = Preprocessing(resize="none")
        shape = {"weights_backbone": None, "aux_loss": auxiliary}
    else:
        recipe = next(iter(models.get_model_weights(name))).transforms()
        side, resized = recipe.crop_size[0], recipe.resize_size[0]
        share = min(side / resized, 1.0)
        own = Preprocessing((side, side), "crop", share, recipe.interpolation.value)
    if name in ("googlenet", "inception_v3"):
        # The published weights turn `transform_input` on, and fine-tuning leaves it so.
        shape = {"aux_logits": auxiliary, "init_weights": False, "transform_input": True}
    elif name.startswith("vit_"):
        shape = {"image_size": _size(own, options)[0]}

    def build(outputs: int, channels: int) -> nn.Module:
        network = models.get_model(name, num_classes=outputs, **shape)
        if channels != 3 and (stem := matching.first_convolution(network)):
            matching.reshape_layer(stem, stem.out_channels, channels)
        return network

    return _assumed(matching.tailored(build, weights, outputs), f"{_TORCHVISION}:{name}", own)


def _size(own: Preprocessing, options: PreprocessingOptions) -> tuple[int, int]:
    return replace(options, mean=None, std=None).applied_to(own).size


def _assumed(network: nn.Module, arch: str, own: Preprocessing) -> RawModel:
    preprocessing = with_channels(own, channels_of(network))
    return RawModel(network, Origin(STATE_DICT, arch), preprocessing, assumed=True)
