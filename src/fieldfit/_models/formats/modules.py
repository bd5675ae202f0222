"""Any `torch.nn.Module`. One that its library can build again is saved in that library's format."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from fieldfit._core.errors import InputError, refusing
from fieldfit._core.preprocessing import Preprocessing
from fieldfit._models.formats import smp_folder, timm_folder, transformers_folder
from fieldfit._models.formats.processors import JOINT_PROCESSOR, PROCESSOR
from fieldfit._models.formats.raw_model import RawModel, channels_of, with_channels
from fieldfit._models.heads import tensors_of
from fieldfit._models.hub import cached_file
from fieldfit._models.model import MODULE, Origin
from fieldfit._models.weights.matching import shapes_of

_WRAPPERS = (nn.DataParallel, nn.parallel.DistributedDataParallel)


def private_copy(network: object) -> nn.Module:
    """A copy in full precision on the CPU, out of any wrapper for several devices or compiling."""
    if not isinstance(network, nn.Module):
        raise InputError(
            f"A {type(network).__name__} is no model. Give a folder, a weights file, a hub name "
            "or a torch.nn.Module."
        )
    while isinstance(network, _WRAPPERS) or hasattr(network, "_orig_mod"):
        network = next(network.children())
    if isinstance(network, torch.jit.ScriptModule):
        raise InputError("A TorchScript module cannot be watched. Give the module it was made of.")
    if next(network.parameters(), None) is None:
        raise InputError(f"This {type(network).__name__} has no weights. Give a trained model.")
    leftovers = {id(value): value.detach().clone() for value in graph_leftovers(network)}
    with refusing("The module cannot be copied", "Remove what copy.deepcopy refuses."):
        return copy.deepcopy(network, leftovers).cpu().float().eval()


def graph_leftovers(network: nn.Module) -> list[torch.Tensor]:
    """Tensors that a forward pass left on a layer, as LeViT's caches are. They refuse a copy."""
    held = (
        tensors_of(list(value.values()) if isinstance(value, dict) else value)
        for layer in network.modules()
        for name, value in vars(layer).items()
        if name != "_modules" and isinstance(value, torch.Tensor | dict | list | tuple)
    )
    return [tensor for tensors in held for tensor in tensors if not tensor.is_leaf]


def describe(network: nn.Module) -> RawModel:
    library = type(network).__module__.partition(".")[0]
    if library == "transformers":
        transformers_folder.refuse_other_task(type(network).__name__, "The module")
        if transformers_folder.TASK_CLASS.search(type(network).__name__):
            return _transformers(network)
    # A module that was changed after it was built cannot be rebuilt, and stays a plain module.
    with suppress(Exception):
        if library == "timm":
            return _timm(network)
        if library == "segmentation_models_pytorch":
            return _smp(network)
    return plain(network)


def plain(network: nn.Module) -> RawModel:
    published = (m.pretrained_cfg for m in network.modules() if hasattr(m, "pretrained_cfg"))
    settings: Any = next(published, {})
    own = timm_folder.preprocessing_of(settings) if "input_size" in settings else Preprocessing()
    origin = Origin(MODULE, type(network).__name__)
    return RawModel(network, origin, with_channels(own, channels_of(network)), assumed=True)


@torch.no_grad()
def _same(network: nn.Module, rebuilt: nn.Module, size: Sequence[int]) -> bool:
    """Whether `rebuilt` gives the same logits with the same weights, at its size and another."""
    if shapes_of(network) != shapes_of(rebuilt):
        return False
    rebuilt.load_state_dict(network.state_dict())
    rebuilt.eval()
    for extra in (0, 32):
        inputs = torch.randn(1, channels_of(network), *(side + extra for side in size))
        own, other = (_logits(module, inputs) for module in (network, rebuilt))
        if own.shape != other.shape or not torch.allclose(own, other, rtol=1e-4, atol=1e-5):
            return False
    return True


def _logits(network: nn.Module, inputs: torch.Tensor) -> torch.Tensor:
    try:
        return tensors_of(network(inputs))[0]
    except (RuntimeError, AssertionError):  # it takes another size
        return torch.empty(0)


def _timm(network: Any) -> RawModel:
    config = timm_folder.config_of(network)
    settings = config["pretrained_cfg"]
    rebuilt = timm_folder.create(
        config["architecture"], network.num_classes, channels_of(network), config["model_args"]
    )
    names = settings.get("label_names")
    if not isinstance(names, list) or len(names) != network.num_classes:
        names = None
    if not _same(network, rebuilt, settings["input_size"][1:]):
        return replace(plain(network), classes=names)
    return replace(timm_folder.describe(network, config, names), assumed=True)


def _smp(network: Any) -> RawModel:
    raw = smp_folder.describe(network)
    if _same(network, smp_folder.create(type(network).__name__, network.config), (128, 128)):
        return raw
    return replace(raw, origin=plain(network).origin)


def _transformers(network: Any) -> RawModel:
    source = network.config.name_or_path
    cached = (cached_file(source, name) for name in (PROCESSOR, JOINT_PROCESSOR))
    folder = next((file.parent for file in cached if file), Path(source)) if source else None
    raw = transformers_folder.describe(network, folder)
    with torch.device("meta"):
        rebuilt = type(network)(network.config)
    if shapes_of(network) == shapes_of(rebuilt):
        return raw
    return replace(raw, origin=replace(raw.origin, kind=MODULE), classes=None)
