"""timm's folder: `config.json` with the architecture, labels and preprocessing, and weights."""

import json
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

from torch import nn

from fieldfit._core.errors import InputError, suggestion
from fieldfit._core.files import write_json
from fieldfit._core.preprocessing import IMAGENET_MEAN, IMAGENET_STD, Interpolation, Preprocessing
from fieldfit._models.formats.raw_model import CONFIG, RawModel, channels_of, with_channels
from fieldfit._models.model import Model, Origin
from fieldfit._models.weights.files import Weights, folder_weights, read_weights, write_weights
from fieldfit._models.weights.matching import fill, misfits, tailored, unwrapped

TIMM = "timm"
# A config is someone else's file: it may shape the network, but not fetch or open anything.
_NOT_SHAPES = ("pretrained", "checkpoint_path", "cache_dir", "num_classes", "in_chans")


def read(folder: Path, config: dict[str, Any], trust_pickle: bool) -> RawModel:
    import timm

    if "pretrained_cfg" not in config:  # the older, flat layout
        config = {"architecture": config.pop("architecture"), "pretrained_cfg": config}
    name, settings = config["architecture"], config["pretrained_cfg"]
    if not timm.is_model(name):
        raise InputError(
            f"{folder / CONFIG} names the architecture '{name}', which timm {timm.__version__} "
            f"does not have. {suggestion(name, timm.list_models())}"
        )
    outputs = config.get("num_classes", settings.get("num_classes", 1000))
    if outputs == 0:
        raise InputError(
            f"{folder} is a backbone with no classifier. Train one on it first: "
            f"fieldfit train IMAGES --arch {name}."
        )
    weights = read_weights(folder_weights(folder), trust_pickle)
    arguments = shape_arguments(config)
    if pooling := config.get("global_pool") or settings.get("global_pool"):
        arguments.setdefault("global_pool", pooling)
    network: Any = tailored(
        lambda outputs, channels: create(name, outputs, channels, arguments),
        weights,
        outputs,
        settings.get("input_size", [3])[0],
    )
    weights = modernised(weights, network)
    fill(network, weights, f"The weights in {folder} do not fit {name}", "Save the model again.")
    names = _class_names(config, network.num_classes)
    return describe(network, config | {"model_args": arguments}, names)


def create(name: str, outputs: int, channels: int, arguments: Mapping[str, Any]) -> nn.Module:
    import timm

    return timm.create_model(name, num_classes=outputs, in_chans=channels, **arguments)


def shape_arguments(config: Mapping[str, Any]) -> dict[str, Any]:
    given = config.get("model_args") or {}
    arguments = {key: value for key, value in given.items() if not key.startswith(_NOT_SHAPES)}
    settings = config["pretrained_cfg"]
    if settings.get("fixed_input_size"):
        arguments.setdefault("img_size", tuple(settings["input_size"][1:]))
    return arguments


def config_of(network: Any, arguments: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Of a network that was built with these `arguments`, less where its weights came from."""
    sources = ("url", "file", "state_dict", "hf_hub_id", "hf_hub_filename", "source")
    settings = {key: value for key, value in network.pretrained_cfg.items() if key not in sources}
    config = {"architecture": settings.pop("architecture"), "pretrained_cfg": settings}
    return config | {"model_args": shape_arguments(config | {"model_args": arguments})}


def describe(network: Any, config: dict[str, Any], names: Sequence[str] | None) -> RawModel:
    settings = network.pretrained_cfg | config["pretrained_cfg"]
    preprocessing = with_channels(preprocessing_of(settings), channels_of(network))
    origin = Origin(TIMM, config["architecture"], {CONFIG: json.dumps(config)}, preprocessing)
    assumed, problem = "mean" not in config["pretrained_cfg"], config.get("problem_type")
    pads = "pads its images to a square" if settings.get("crop_mode") == "border" else None
    return RawModel(
        network, origin, preprocessing, names, assumed, problem_type=problem, uncopied=pads
    )


def preprocessing_of(settings: Mapping[str, Any]) -> Preprocessing:
    mode = settings.get("crop_mode") or "center"
    interpolation: Any = settings.get("interpolation")
    return Preprocessing(
        size=tuple(settings["input_size"][1:]),
        resize="crop" if mode == "center" else "squash",
        crop_share=min(settings.get("crop_pct") or 0.875, 1.0),
        interpolation=interpolation if interpolation in get_args(Interpolation) else "bilinear",
        mean=tuple(settings.get("mean") or IMAGENET_MEAN),
        std=tuple(settings.get("std") or IMAGENET_STD),
    )


def modernised(weights: Weights, network: nn.Module) -> Weights:
    """Some published weights have older keys, which timm renames as it loads them."""
    rename = getattr(sys.modules[type(network).__module__], "checkpoint_filter_fn", None)
    if rename is not None and misfits(network, inner := unwrapped(weights, network)[0])[1]:
        with suppress(Exception):  # then the keys are reported as they are
            renamed = rename(dict(inner), network)
            # timm also resizes tensors to fit, which would hide a wrong --image-size.
            if {each.numel() for each in renamed.values()} <= {v.numel() for v in inner.values()}:
                return renamed
    return weights


def _class_names(config: Mapping[str, Any], outputs: int) -> list[str] | None:
    from timm.data import ImageNetInfo, infer_imagenet_subset

    settings = config["pretrained_cfg"]
    names = config.get("label_names") or settings.get("label_names") or settings.get("labels")
    if isinstance(names, Mapping):
        return [str(names.get(str(index), index)) for index in range(outputs)]
    if names:
        return [str(name) for name in names]
    subset = infer_imagenet_subset({"num_classes": outputs})
    if subset is None:
        return None
    info = ImageNetInfo(subset)
    return [info.index_to_description(index) for index in range(outputs)]


def write(model: Model, folder: Path) -> None:
    config = json.loads(model._origin.files[CONFIG])
    used, settings = model.preprocessing, config["pretrained_cfg"]
    outputs, order = (
        model.network.num_classes,
        slice(None, None, -1 if model._origin.blue_first else 1),
    )
    # timm would prefer the test-time sizes, and would convert weights that are already its own.
    for key in ("test_input_size", "test_crop_pct", "label_offset", "label_names", "labels"):
        settings.pop(key, None)
    settings.update(
        num_classes=outputs,
        custom_load=False,
        input_size=[used.channels, *used.size],
        interpolation=used.interpolation,
        crop_pct=used.crop_share,
        crop_mode="center" if used.resize == "crop" else "squash",
        mean=used.mean[order],
        std=used.std[order],
    )
    if used.channels != 3:
        config["model_args"]["in_chans"] = used.channels
        settings["first_conv"] = None
    names = model.classes[1:] if outputs == 1 else model.classes
    if config.get("label_names") != list(names):
        config.pop("label_descriptions", None)
    write_json(folder / CONFIG, config | {"num_classes": outputs, "label_names": names})
    write_weights(model.network, folder)
