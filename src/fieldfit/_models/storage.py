"""The model folder: the network in its own library's format, and the rest in `fieldfit.json`."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from fieldfit._core.errors import InputError
from fieldfit._core.files import read_json, read_versioned, write_json
from fieldfit._core.model_request import DESCRIPTION, ModelRequest
from fieldfit._core.preprocessing import Preprocessing, PreprocessingOptions
from fieldfit._models.building import BACKBONE_CONFIG, build_model
from fieldfit._models.completing import complete
from fieldfit._models.failures import refusing
from fieldfit._models.formats import (
    architectures,
    modules,
    smp_folder,
    timm_folder,
    transformers_folder,
)
from fieldfit._models.formats.found import CONFIG, Found
from fieldfit._models.model import BUILT_IN, MODULE, Model, Origin, Readout
from fieldfit._models.weights.files import folder_weights, read_weights, write_weights
from fieldfit._models.weights.matching import fill

FORMAT_VERSION = 1
_WRITERS = {
    timm_folder.TIMM: timm_folder.write,
    transformers_folder.TRANSFORMERS: transformers_folder.write,
    smp_folder.SMP: smp_folder.write,
}
_RESTORE = "Restore it from a copy."


def save_model(model: Model, folder: Path) -> None:
    """Write into `folder`, which the caller moves into place once it is whole."""
    origin = model._origin
    folder.mkdir(parents=True, exist_ok=True)
    if origin.kind in _WRITERS:
        _WRITERS[origin.kind](model, folder)
    else:
        write_weights(model.network, folder)
    if BACKBONE_CONFIG in origin.files:
        write_json(folder / BACKBONE_CONFIG, json.loads(origin.files[BACKBONE_CONFIG]))
    description = {
        "format_version": FORMAT_VERSION,
        "task": model.task,
        "library": origin.kind,
        "arch": origin.arch,
        "heads": model._heads,
        "classes": model.classes,
        "preprocessing": asdict(model.preprocessing),
        "blue_first": origin.blue_first,
        "readout": asdict(model._readout),
    }
    write_json(folder / DESCRIPTION, description)


def open_library_folder(folder: Path, request: ModelRequest) -> Found:
    """A folder that timm, transformers or smp wrote."""
    config = read_json(folder / CONFIG)
    with refusing(f"{request.name} cannot be opened", "Save or copy the whole model again."):
        if "architecture" in config:
            return timm_folder.read(folder, config, request.trust_pickle)
        if smp_folder.CLASS_KEY in config:
            return smp_folder.read(folder, config, request.trust_pickle)
        if "model_type" in config:
            return transformers_folder.read(folder, request.name)
    raise InputError(
        f"{folder / CONFIG} is not from timm, transformers or smp. Give the weights file itself, "
        "with --arch and --classes."
    )


def open_saved_model(folder: Path, network: nn.Module | None = None) -> Model:
    with torch.random.fork_rng(devices=[]):
        return open_described_folder(folder, ModelRequest(folder, network=network))


def open_described_folder(folder: Path, request: ModelRequest) -> Model:
    """The model as it was saved, but for `request.head`."""
    stored = read_versioned(folder / DESCRIPTION, FORMAT_VERSION)
    with refusing(f"{folder / DESCRIPTION} is damaged", _RESTORE):
        preprocessing = Preprocessing.from_json(stored["preprocessing"])
        readout = Readout(**stored["readout"])
        classes = [str(name) for name in stored["classes"]]
        options = PreprocessingOptions(image_size=preprocessing.size)
        if stored["library"] == BUILT_IN:
            model = _built_in(folder, stored["arch"], classes, options)
            return replace(model, preprocessing=preprocessing, _readout=readout)
        head = request.head or ",".join(stored["heads"]) or None
        found = _users_network(folder, stored, options, request)
    origin = replace(found.origin, blue_first=stored.get("blue_first", False))
    found = Found(found.network, origin, preprocessing, classes, settled=True)
    model = complete(found, replace(request, head=head, options=PreprocessingOptions()), None)
    return replace(model, _readout=readout)


def _built_in(folder: Path, arch: str, classes: list[str], options: PreprocessingOptions) -> Model:
    kept = folder / BACKBONE_CONFIG
    model = build_model(arch, classes, options, False, read_json(kept) if kept.exists() else None)
    _fill_from(folder, model.network, _RESTORE)
    return model


def _users_network(
    folder: Path, stored: dict[str, Any], options: PreprocessingOptions, request: ModelRequest
) -> Found:
    if stored["library"] in _WRITERS:
        return open_library_folder(folder, request)
    if request.network is not None:
        network = modules.private_copy(request.network)
        _fill_from(folder, network, "Pass the kind of module that was saved.")
        return Found(network, Origin(stored["library"], stored["arch"]), Preprocessing())
    if stored["library"] == MODULE:
        raise InputError(
            f"{request.name} holds the weights of a {stored['arch']}, a module that only its own "
            "code can build. Open it in Python: fieldfit.load(path, network=module)."
        )
    weights = read_weights(folder_weights(folder))
    classes = len(stored["classes"])
    return architectures.from_weights(stored["arch"], weights, classes, options, request.name)


def _fill_from(folder: Path, network: nn.Module, way_out: str) -> None:
    path = folder_weights(folder)
    fill(network, read_weights(path), f"{path} does not fit the network", way_out)
