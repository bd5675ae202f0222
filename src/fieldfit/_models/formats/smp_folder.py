"""The folder that segmentation_models_pytorch's `save_pretrained` writes."""

import json
from pathlib import Path
from typing import Any

from torch import nn

from fieldfit._core.errors import InputError, import_extra, suggestion
from fieldfit._core.files import write_json
from fieldfit._core.preprocessing import Preprocessing
from fieldfit._models.formats.raw_model import CONFIG, RawModel, with_channels
from fieldfit._models.model import Model, Origin
from fieldfit._models.weights.files import folder_weights, read_weights, write_weights
from fieldfit._models.weights.matching import fill

SMP = "smp"
CLASS_KEY = "_model_class"


def read(folder: Path, config: dict[str, Any], trust_pickle: bool) -> RawModel:
    network = create(config[CLASS_KEY], config)
    weights = read_weights(folder_weights(folder), trust_pickle)
    problem = f"The weights in {folder} do not fit its {CONFIG}"
    return describe(fill(network, weights, problem, "Save the model again."))


def create(decoder: str, arguments: dict[str, Any]) -> nn.Module:
    smp = import_extra("segmentation_models_pytorch", "smp", "This model")
    kinds = {kind.__name__: kind for kind in smp.MODEL_ARCHITECTURES_MAPPING.values()}
    kind = smp.MODEL_ARCHITECTURES_MAPPING.get(decoder.lower())
    if kind is None:
        raise InputError(f"smp has no architecture '{decoder}'. {suggestion(decoder, kinds)}")
    encoder, encoders = arguments.get("encoder_name", "resnet34"), smp.encoders.get_encoder_names()
    if encoder not in encoders and not encoder.startswith(("tu-", "timm-")):
        raise InputError(f"smp has no encoder '{encoder}'. {suggestion(encoder, encoders)}")
    public = {key: value for key, value in arguments.items() if not key.startswith("_")}
    return kind(**public | {"encoder_weights": None})


def describe(network: Any) -> RawModel:
    # With no encoder weights named, smp opens the saved model without a download.
    config = network.config | {CLASS_KEY: type(network).__name__, "encoder_weights": None}
    arch = f"{SMP}:{config[CLASS_KEY]}:{config['encoder_name']}"
    frames = Preprocessing(resize="none", side_multiple=32)
    return RawModel(
        network,
        Origin(SMP, arch, {CONFIG: json.dumps(config, sort_keys=True)}),
        with_channels(frames, config.get("in_channels", 3)),
        assumed=True,
    )


def write(model: Model, folder: Path) -> None:
    write_json(folder / CONFIG, json.loads(model._origin.files[CONFIG]))
    write_weights(model.network, folder)
