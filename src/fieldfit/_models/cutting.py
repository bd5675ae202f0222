"""Cutting a network's last layers down to some of its classes, or widening them for more."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from fieldfit._core.errors import InputError, refusing
from fieldfit._models.formats.modules import private_copy
from fieldfit._models.formats.raw_model import CONFIG
from fieldfit._models.formats.smp_folder import SMP
from fieldfit._models.heads import assign_linear_form, linear_form, watching
from fieldfit._models.model import Model
from fieldfit._models.probing import Structure, noise, output_name, probe, weighted_layers
from fieldfit._models.weights.files import Weights
from fieldfit._models.weights.matching import shapes_of

_WIDTHS = ("out_features", "out_channels", "num_features", "num_classes", "num_labels")


def cut_model(model: Model, kept: Sequence[int], where: str) -> Model:
    """A model of the classes at `kept`, in that order, whose logits for them are as before."""
    count, inputs = len(model.classes), noise(model.preprocessing)
    if list(kept) == list(range(count)):
        return model
    renumbered = model._origin.renumbered or list(kept) != list(range(len(kept)))
    origin = replace(model._origin, renumbered=renumbered)
    cut = replace(model, network=private_copy(model.network), _origin=origin)
    problem = f"The last layers of {where} cannot be cut to --only-classes"
    way_out = "Give a --prior in which the other classes have a share of 0."
    with refusing(problem, way_out):
        if _width(model, inputs, where) > 1:
            _keep_rows(cut.network, _class_tensors(model, inputs, count), kept, count)
        else:  # a single logit changes its sign
            for name in _class_tensors(model, inputs, 1):
                cut.network.state_dict()[name].neg_()
        with torch.no_grad():
            was, now = model._run(inputs).logits[:, list(kept)], cut._run(inputs).logits
    if not _same_odds(was, now):
        raise InputError(f"{problem}, since they mix the classes. {way_out}")
    cut.classes = tuple(model.classes[k] for k in kept)
    return _described_anew(cut, count)


def widened(model: Model, added: Sequence[str], where: str) -> Model:
    """A copy on the CPU with outputs for the `added` classes, which start as an average class."""
    count, inputs = len(model.classes), noise(model.preprocessing)
    model = replace(model, network=private_copy(model.network))
    wide = replace(model, network=private_copy(model.network), classes=(*model.classes, *added))
    problem = f"The last layers of {where} cannot be widened for --add-classes"
    way_out = "Add --student guide, which returns another network."
    with refusing(problem, way_out):
        width = _width(model, inputs, where)
        rows = [*range(width), *[0] * (len(wide.classes) - width)]
        _keep_rows(wide.network, _class_tensors(model, inputs, width), rows, width)
        if model._ending is None:
            _average_new_rows(wide, model)
        with torch.no_grad():
            was, now = model._run(inputs).logits, wide._run(inputs).logits
        found = _structure(wide, inputs, where)
    if found.has_sigmoid:
        raise InputError(f"{problem}, since a sigmoid serves only two. {way_out}")
    if found.width != len(rows) or not _same_odds(was, now[:, :count]):
        raise InputError(f"{problem}, since they mix the classes. {way_out}")
    return _described_anew(wide, width)


def _structure(model: Model, inputs: Tensor, where: str) -> Structure:
    head = output_name(model._ending.position) if model._ending else ",".join(model._heads)
    head = head if model._ending or model._run(inputs).logits.ndim == 2 else ""  # a map has none
    return probe(model.network, inputs, len(model.classes), head or None, where, settled=True)


def _width(model: Model, inputs: Tensor, where: str) -> int:
    return _structure(model, inputs, where).width


def _average_new_rows(wide: Model, model: Model) -> None:
    def grown(rows: Tensor) -> Tensor:
        rows = torch.cat([-rows, rows]) / 2 if len(rows) == 1 else rows  # a single logit
        return torch.cat([rows, *[rows.mean(0, keepdim=True)] * (len(wide.classes) - len(rows))])

    weight, bias = linear_form(model.network, model._heads)
    assign_linear_form(
        wide.network, wide._heads, grown(weight), bias if bias is None else grown(bias)
    )


def _same_odds(was: Tensor, now: Tensor) -> bool:
    return was.shape == now.shape and was.log_softmax(1).allclose(now.log_softmax(1), 1e-3, 1e-3)


def fit_to_cut_weights(network: nn.Module, weights: Weights, classes: int) -> None:
    """So that the module which a run was made from can take the run's fewer or more classes."""
    others = {
        key: shape[0]
        for key, shape in shapes_of(network).items()
        if key in weights
        and shape
        and shape[0] != classes
        and weights[key].shape == (classes, *shape[1:])
    }
    if len(counts := set(others.values())) == 1:
        _keep_rows(network, others, [0] * classes, *counts)


def _class_tensors(model: Model, inputs: Tensor, count: int) -> list[str]:
    """The names of the tensors with a row for each class, on which no further layer builds.

    A hidden layer may have as many rows by chance. Gradients show that it feeds another.
    """
    network = private_copy(model.network).requires_grad_(True)
    with watching(network, weighted_layers(network)) as seen, torch.enable_grad():
        network(inputs)
        fed = [each.sum() for each in seen.values() if getattr(each, "requires_grad", False)]
        if fed:
            torch.stack(fed).sum().backward()
    hidden = {
        name.rpartition(".")[0] for name, p in network.named_parameters() if p.grad is not None
    }
    return [
        name
        for name, shape in shapes_of(network).items()
        if (owner := name.rpartition(".")[0]) not in hidden
        and len(shape) > _class_axis(network.get_submodule(owner), len(shape))
        and shape[_class_axis(network.get_submodule(owner), len(shape))] == count
    ]


def _class_axis(layer: nn.Module, dimensions: int) -> int:
    return int(isinstance(layer, nn.ConvTranspose2d) and dimensions > 1)


def _keep_rows(network: nn.Module, names: Iterable[str], kept: Sequence[int], count: int) -> None:
    owners = set()
    for name in names:
        owner, _, field = name.rpartition(".")
        tensor = getattr(layer := network.get_submodule(owner), field)
        tensor.data = tensor.data.index_select(_class_axis(layer, tensor.ndim), torch.tensor(kept))
        parts = owner.split(".")
        owners |= {".".join(parts[:end]) for end in range(len(parts) + 1)}
    for layer in map(network.get_submodule, owners):
        for width in _WIDTHS:
            if vars(layer).get(width) == count:
                setattr(layer, width, len(kept))


def _described_anew(model: Model, count: int) -> Model:
    """Its library builds it from a config, which counts the classes too."""
    if len(model.classes) == count:  # they were only reordered, and names are written on saving
        return model
    config: Any = getattr(model.network, "config", None)
    if hasattr(config, "id2label"):
        config.id2label = dict(enumerate(model.classes))
    if model._origin.kind != SMP:
        return model
    config = json.loads(model._origin.files[CONFIG]) | {"classes": len(model.classes)}
    if (config.get("aux_params") or {}).get("classes") == count:
        config["aux_params"]["classes"] = len(model.classes)
    return replace(model, _origin=replace(model._origin, files={CONFIG: json.dumps(config)}))
