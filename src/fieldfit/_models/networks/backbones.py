"""Pretrained backbones for the networks that `train` builds, from timm or transformers."""

import inspect
import json
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from fieldfit._core.errors import InputError, refusing, suggestion
from fieldfit._core.files import read_json
from fieldfit._core.preprocessing import Preprocessing, PreprocessingOptions
from fieldfit._core.progress import log
from fieldfit._models import hub
from fieldfit._models.formats import timm_folder, transformers_folder
from fieldfit._models.formats.raw_model import CONFIG
from fieldfit._models.formats.transformers_folder import preprocessing_of, quiet_transformers
from fieldfit._models.weights.files import WEIGHTS, folder_weights
from fieldfit._models.weights.matching import refuse_misfits

HYBRID = "hybrid"
_DEFAULT_PARTS = "resnet50.a1_in1k+google/vit-base-patch16-224"
# The ViT has never seen such tokens. Smaller ones are drowned by what its blocks add to them.
_TOKEN_SIZE = 10.0


class Backbone(NamedTuple):
    """`config` is that of the folder that it came from, which builds it again offline."""

    network: Any
    preprocessing: Preprocessing
    config: dict[str, Any] | None = None


class PooledTransformer(nn.Module):
    """A transformers vision model, from images to one vector each."""

    def __init__(self, network: Any, blue_first: bool) -> None:
        super().__init__()
        self.network = getattr(network, "vision_model", network)
        self.blue_first = blue_first
        # ViT's dense pooler is not trained for images, and its classifiers skip it.
        self.by_first_token = hasattr(getattr(self.network, "pooler", None), "dense")
        if self.by_first_token:
            self.network.pooler = None
        resizable = "interpolate_pos_encoding" in inspect.signature(self.network.forward).parameters
        self.options = {"interpolate_pos_encoding": True} if resizable else {}

    def forward(self, images: Tensor) -> Tensor:
        outputs = self.network(images.flip(1) if self.blue_first else images, **self.options)
        if outputs.get("pooler_output") is not None:
            return outputs.pooler_output.flatten(1)
        states = outputs.last_hidden_state
        if states.ndim == 4:
            return states.mean((2, 3))
        return states[:, 0] if self.by_first_token else states.mean(1)


def make_backbone(
    name: str,
    pretrained: bool,
    options: PreprocessingOptions,
    config: dict[str, Any] | None = None,
    folder: Path | None = None,
    **shape: Any,
) -> Backbone:
    """`name` is timm's, a hub name or a folder; `shape` is passed on to timm."""
    if config is None and hub.names_a_repository(name):
        folder = folder or hub.architecture_folder(name)
        config = read_json(folder / CONFIG)
    with refusing(f"--arch {name} cannot be built", "Check --image-size, or choose another."):
        if config is None or "architecture" in config:
            return _timm(name, pretrained, options, config, folder, shape)
        if shape.get("features_only"):
            raise InputError(f"A segmenter's encoder comes from timm, and {name} does not.")
        network, own, stored = whole_transformer(name, config, folder, pretrained)
        return Backbone(PooledTransformer(network, stored["blue_first"]), own, stored)


def whole_frame(own: Preprocessing) -> Preprocessing:
    """The backbone's own input, but uncropped: a crop can cut away what decides the class."""
    return replace(own, resize="squash", crop_share=1.0, augment=("crop", "flip"))


def _timm(
    name: str,
    pretrained: bool,
    options: PreprocessingOptions,
    config: dict[str, Any] | None,
    folder: Path | None,
    shape: dict[str, Any],
) -> Backbone:
    import timm

    name = config["architecture"] if config else name.removeprefix("timm/")
    if not timm.is_model(name):
        known = ["lenet", "dtn", "hybrid", "fpn", "deeplabv2", *timm.list_models()]
        raise InputError(f"--arch '{name}' is unknown. {suggestion(name, known)}")
    published = timm.models.get_pretrained_cfg(name)
    settings: dict[str, Any] = published.to_dict() if published else {"input_size": (3, 224, 224)}
    if config:
        settings |= config.get("pretrained_cfg", {})
        shape = timm_folder.shape_arguments({"pretrained_cfg": settings} | config) | shape
    own = whole_frame(timm_folder.preprocessing_of(settings | {"crop_mode": "squash"}))
    if settings.get("fixed_input_size"):
        shape["img_size"] = options.applied_to(own).size
    repository = settings.get("hf_hub_id")
    if pretrained and not (folder or repository or settings.get("url")):
        raise InputError(f"timm has no pretrained weights for --arch {name}. Choose another.")
    file = folder_weights(folder) if folder and pretrained else None
    if pretrained and not file and repository:
        file = hub.cached_file(repository, WEIGHTS)
        if file is None:
            hub.announce_download(repository, {WEIGHTS} & set(hub.list_files(repository)))
    if file:
        shape["pretrained_cfg_overlay"] = {"file": str(file), "custom_load": False}
    try:
        return Backbone(timm.create_model(name, pretrained=pretrained, **shape), own, config)
    except OSError as error:
        raise hub.download_failure(repository or name, error) from error


def whole_transformer(
    name: str, config: dict[str, Any], folder: Path | None, pretrained: bool
) -> tuple[Any, Preprocessing, dict[str, Any]]:
    """The network, its preprocessing, and the settings that build it again."""
    blue_first = config.pop("blue_first", False)
    with quiet_transformers() as transformers:
        settings = transformers.CONFIG_MAPPING[config["model_type"]].from_dict(dict(config))
        (own, swaps, _), files = preprocessing_of(
            getattr(settings, "vision_config", settings), folder
        )
        if pretrained:
            if not files:
                log.warning(
                    f"{name} has no image processor, so ImageNet's mean and std are assumed."
                )
            network, report = transformers_folder.pretrained(
                transformers.AutoModel, folder, config=settings
            )
            missing = sorted(key for key in report["missing_keys"] if "pooler." not in key)
            refuse_misfits([missing, [], []], f"{name} lacks weights", "Choose another --arch.")
        else:
            network = transformers.AutoModel.from_config(settings, dtype=torch.float32)
    stored = json.loads(settings.to_json_string()) | {"blue_first": blue_first or swaps}
    stored.pop("_name_or_path", None)
    return network, whole_frame(own), stored


class _Tokens(nn.Module):
    """Stands in for the ViT's embeddings, with no class token and no position embedding."""

    def __init__(self, width: int, token_width: int) -> None:
        super().__init__()
        projection = nn.Conv2d(width, token_width, 1)
        nn.init.orthogonal_(projection.weight)
        nn.init.zeros_(projection.get_parameter("bias"))
        self.patch_embeddings = nn.ModuleDict({"projection": projection})  # the ViT looks it up

    def forward(self, maps: Tensor, **_: Any) -> Tensor:
        tokens = self.patch_embeddings["projection"](maps).flatten(2).transpose(1, 2)
        return _TOKEN_SIZE * layer_norm(tokens, tokens.shape[1:])


class _Hybrid(nn.Module):
    """TransDA's backbone (Yang et al., 2021): a CNN whose feature map feeds a ViT's encoder."""

    def __init__(self, cnn: Any, vit: Any) -> None:
        super().__init__()
        vit.embeddings = _Tokens(cnn.feature_info.channels()[-1], vit.config.hidden_size)
        self.cnn, self.vit = cnn, vit

    def forward(self, images: Tensor) -> Tensor:
        return self.vit(self.cnn(images)[-1]).last_hidden_state.mean(1)


def hybrid_backbone(
    arch: str, pretrained: bool, options: PreprocessingOptions, config: dict[str, Any] | None
) -> Backbone:
    """`arch` is `hybrid`, or `hybrid:TIMM_NAME+VIT_NAME`."""
    cnn_name, _, vit_name = (arch.partition(":")[2] or _DEFAULT_PARTS).partition("+")
    refusal = InputError(
        f"--arch {arch} needs a timm network and a transformers ViT. Write it as "
        f"{HYBRID}:{_DEFAULT_PARTS}."
    )
    if not vit_name:
        raise refusal
    stored = config or {"cnn": None, "vit": None}
    shape: dict[str, Any] = {"features_only": True, "out_indices": (-1,)}
    cnn = make_backbone(cnn_name, pretrained, options, stored["cnn"], **shape)
    vit = make_backbone(vit_name, pretrained, options, stored["vit"])
    if (vit.config or {}).get("model_type") != "vit":
        raise refusal
    network = _Hybrid(cnn.network, vit.network.network)
    return Backbone(network, cnn.preprocessing, {"cnn": cnn.config, "vit": vit.config})
