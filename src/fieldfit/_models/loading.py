"""From whatever the user calls a model to a `Model` that fieldfit may change."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from fieldfit._core.errors import InputError, refusing
from fieldfit._core.options import (
    DESCRIPTION,
    ModelRequest,
    WeightsFile,
    model_folder,
    model_request,
)
from fieldfit._core.preprocessing import PreprocessingOptions
from fieldfit._models.completing import check_resize, complete, settle_names
from fieldfit._models.formats import architectures, modules
from fieldfit._models.formats.pickles import as_it_says
from fieldfit._models.hub import hub_folder
from fieldfit._models.inputs import with_saved_input
from fieldfit._models.model import MODULE, Model
from fieldfit._models.networks.building import build_model, is_whole_network
from fieldfit._models.probing import choose_head, does_not_run, noise, output_name
from fieldfit._models.storage import open_described_folder, open_library_folder
from fieldfit._models.weights.files import Checkpoint, read_checkpoint
from fieldfit._models.weights.matching import fill, say_if_head_was_replaced
from fieldfit._tables.class_lists import read_class_list


def load_model(request: ModelRequest) -> Model:
    """The model is in eval mode, on the CPU, and shares nothing with the caller's objects."""
    model = _opened(request)
    return model if request.channel_order is None else _in_channel_order(model, request)


def load_like(run: Model, file: WeightsFile) -> Model:
    """A run that was made from a weights file knows how to open that file."""
    origin, used = run._origin, run.preprocessing
    given = {name: value for name, value in file.keywords.items() if value is not None}
    if origin.kind != architectures.STATE_DICT or given.get("arch", origin.arch) not in origin.arch:
        return load_model(model_request(file.path, given))
    if origin.renumbered and "classes" not in given:
        raise InputError(
            f"The run has other outputs than {file.path}. List that file's classes with --classes."
        )
    order = slice(None, None, -1 if origin.blue_first else 1)
    own = {"arch": origin.arch, "classes": run.classes, "image_size": used.size}
    own |= {"mean": used.mean[order], "std": used.std[order], "channel_order": "rgb"[order]}
    request = model_request(file.path, own | given)
    model = load_model(request)
    return replace(
        model,
        preprocessing=replace(
            request.options.applied_to(used),
            mean=model.preprocessing.mean,
            std=model.preprocessing.std,
        ),
    )


def _opened(request: ModelRequest) -> Model:
    names = None if request.classes is None else read_class_list(request.classes).names
    # Building a network draws random numbers, which must not shift the caller's own.
    with torch.random.fork_rng(devices=[]), torch.inference_mode(False):
        source = request.model
        if isinstance(source, Model):
            copy = replace(source, network=modules.private_copy(source.network))
            return _amended(copy, request, names)
        if not isinstance(source, str | os.PathLike):
            raw = modules.describe(modules.private_copy(source))
            return complete(as_it_says(raw, source, request.name), request, names)
        if Path(source).is_file():
            return _from_file(Path(source), request, names)
        folder = model_folder(Path(source)) if Path(source).exists() else hub_folder(str(source))
        if (folder / DESCRIPTION).exists():
            return _amended(open_described_folder(folder, request), request, names)
        return complete(open_library_folder(folder, request), request, names)


def _from_file(path: Path, request: ModelRequest, names: Sequence[str] | None) -> Model:
    checkpoint = read_checkpoint(path, request.trust_pickle, request.weights)
    content = checkpoint.weights
    if isinstance(content, nn.Module) and request.arch is None and request.network is None:
        raw = as_it_says(
            modules.describe(modules.private_copy(content)), checkpoint.content, str(path)
        )
        origin = replace(raw.origin, pickled=raw.origin.kind == MODULE)
        return complete(replace(raw, origin=origin), request, names)
    weights = content.state_dict() if isinstance(content, nn.Module) else content
    if request.network is not None:
        network = modules.private_copy(request.network)
        fill(network, weights, f"{path} does not fit the network", "Pass the module it came from.")
        return complete(modules.describe(network), request, names)
    if request.arch is None:
        raise request.missing_arch()
    if is_whole_network(request.arch):
        if names is None:
            raise InputError(f"{path} does not name its classes. List them with --classes.")
        model = build_model(request.arch, names, request.options, pretrained=False)
        fill(model.network, weights, f"{path} does not fit {request.arch}", "Check --arch.")
        return model
    count = len(names) if names else None
    request = replace(request, options=_as_trained(request.options, checkpoint))
    assert request.arch is not None
    raw = architectures.from_weights(
        request.arch, weights, count, request.options, str(path), checkpoint.setting("gp")
    )
    say_if_head_was_replaced(raw.network, path)
    return with_saved_input(complete(raw, request, names), request.arch, request.options)


def _as_trained(given: PreprocessingOptions, checkpoint: Checkpoint) -> PreprocessingOptions:
    size = checkpoint.setting("img_size") or (checkpoint.setting("input_size") or [])[1:] or None
    own = {"image_size": size, "mean": checkpoint.setting("mean"), "std": checkpoint.setting("std")}
    return replace(given, **{name: v for name, v in own.items() if getattr(given, name) is None})


def _in_channel_order(model: Model, request: ModelRequest) -> Model:
    """A model keeps its mean and std as red, green, blue. Each stays with its network's channel."""
    blue_first, changes = request.channel_order == "bgr", {}
    for name in ("mean", "std"):
        was_reversed = model._origin.blue_first and getattr(request.options, name) is None
        changes[name] = getattr(model.preprocessing, name)[
            :: 1 if was_reversed == blue_first else -1
        ]
    origin = replace(model._origin, blue_first=blue_first)
    return replace(model, preprocessing=replace(model.preprocessing, **changes), _origin=origin)


def _amended(model: Model, request: ModelRequest, names: Sequence[str] | None) -> Model:
    """A model that fieldfit knows already, with what the user now asks to change."""
    where = request.name
    if request.head != (model._ending and output_name(model._ending.position)):
        choose_head([model._heads], request.head, where)
    classes = settle_names(model.classes, names, len(model.classes), where)
    preprocessing = request.options.applied_to(model.preprocessing)
    check_resize(model.task, preprocessing, where)
    assumes = model._origin.assumes_standardising and not request.options.standardises
    origin = replace(model._origin, assumes_standardising=assumes)
    amended = replace(model, classes=classes, preprocessing=preprocessing, _origin=origin)
    if preprocessing.size != model.preprocessing.size:
        inputs = noise(preprocessing, images=1)
        with refusing(*does_not_run(where, inputs)), torch.no_grad():
            amended._run(inputs)
    return amended
