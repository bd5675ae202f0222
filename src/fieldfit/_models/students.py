"""A pretrained network with an empty head, in the format of its own library."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from fieldfit._core.errors import InputError, refusing
from fieldfit._core.files import read_json
from fieldfit._core.options import ModelRequest
from fieldfit._core.preprocessing import PreprocessingOptions
from fieldfit._models import hub
from fieldfit._models.completing import complete
from fieldfit._models.formats import timm_folder, transformers_folder
from fieldfit._models.formats.raw_model import CONFIG, RawModel
from fieldfit._models.inputs import with_saved_input
from fieldfit._models.model import Model
from fieldfit._models.networks.backbones import HYBRID, make_backbone, whole_frame
from fieldfit._models.networks.building import build_model, is_whole_network
from fieldfit._models.weights.matching import refuse_misfits

_USUAL = "Give same, guide, or a classifier of timm or transformers, such as mobilenetv3_small_100."


def new_classifier(arch: str, classes: Sequence[str]) -> Model:
    """`arch` is as for `train`. It sees whole images, at the size that it was published for."""
    try:
        with torch.random.fork_rng(devices=[]), torch.inference_mode(False):
            torch.default_generator.manual_seed(0)
            return with_saved_input(_built(arch, classes), arch, PreprocessingOptions())
    except InputError as error:
        message = str(error).replace("--arch", "--student")
        if "Choose from:" in message:  # over a thousand, of which segmenters come first
            message = message.partition("Choose from:")[0] + _USUAL
        raise InputError(message) from error


def _built(arch: str, classes: Sequence[str]) -> Model:
    if is_whole_network(arch) or arch.partition(":")[0] == HYBRID:
        return build_model(arch, classes, PreprocessingOptions(), pretrained=True)
    folder = hub.architecture_folder(arch) if hub.names_a_repository(arch) else None
    config = read_json(folder / CONFIG) if folder else None
    if folder is None or config is None or "architecture" in config:
        raw = _timm(arch, len(classes), config, folder)
    else:
        raw = _transformers(arch, len(classes), folder)
    raw = replace(raw, preprocessing=whole_frame(raw.preprocessing), classes=classes, assumed=False)
    return complete(replace(raw, problem_type=None, uncopied=None), ModelRequest(raw.network), None)


def _timm(arch: str, classes: int, config: dict[str, Any] | None, folder: Path | None) -> RawModel:
    network, own, _ = make_backbone(
        arch, True, PreprocessingOptions(), config, folder, num_classes=0
    )
    network.reset_classifier(classes)
    config = timm_folder.config_of(network, (config or {}).get("model_args"))
    return replace(timm_folder.describe(network, config, None), preprocessing=own)


def _transformers(arch: str, classes: int, folder: Path) -> RawModel:
    with (
        refusing(f"transformers has no classifier for --arch {arch}", "Choose another."),
        transformers_folder.quiet_transformers() as transformers,
    ):
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        config.id2label, config.problem_type = {k: f"LABEL_{k}" for k in range(classes)}, None
        network, report = transformers_folder.pretrained(
            transformers.AutoModelForImageClassification,
            folder,
            config=config,
            ignore_mismatched_sizes=True,
        )
    missing = sorted(key for key in report["missing_keys"] if "classifier" not in key)
    refuse_misfits([missing, [], []], f"{arch} lacks weights", "Choose another --arch.")
    return transformers_folder.describe(network, folder)
