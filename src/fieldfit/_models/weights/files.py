"""Reading the tensors out of a checkpoint, however it is wrapped, and writing them plainly."""

import io
import pickle
import re
import warnings
import zipfile
from argparse import Namespace
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
from torch import Tensor, nn

from fieldfit._core.errors import InputError, listed, refusing, suggestion
from fieldfit._core.foreign_models import refuse_foreign_file
from fieldfit._models.weights import inert_pickle

WEIGHTS, PICKLED_MODULE = "model.safetensors", "module.pt"
Weights = dict[str, Tensor]

_NOT_WEIGHTS = ("optim", "sched", "scaler", "callback", "rng", "hyper", "loops")
_AVERAGE = re.compile(r"(module\.)?((\w+_)?ema(_\w+)?)\.")  # a copy inside a training wrapper


class Checkpoint(NamedTuple):
    """A whole module comes only from a trusted pickle. `content` is all that the file holds."""

    weights: Weights | nn.Module
    content: Any

    def setting(self, name: str) -> Any:
        """One of the options of timm's training script, if it wrote the file."""
        given = self.content.get("args") if isinstance(self.content, Mapping) else None
        return vars(given).get(name) if isinstance(given, Namespace) else None


def read_checkpoint(
    path: Path, trust_pickle: bool = False, wanted: str | None = None
) -> Checkpoint:
    """`wanted` names one of several sets of weights."""
    refuse_foreign_file(path)
    with refusing(f"{path} is damaged, or is no weights file", "Save or copy it again."):
        content = _content(path, trust_pickle)
    found = dict(_weights_within(content, ""))
    if not found:
        way_out = "If it is a whole pickled module from someone you trust, add --trust-pickle; or "
        raise InputError(
            f"{path} holds no state dict. {'Then ' if trust_pickle else way_out}save "
            "module.state_dict() instead."
        )
    if wanted is not None:
        if wanted not in found:
            raise InputError(f"{path} has no --weights '{wanted}'. {suggestion(wanted, found)}")
        return Checkpoint(found[wanted], content)
    first, *others = found.values()
    if not all(_same_values(first, other) for other in others):
        raise InputError(
            f"{path} holds several sets of weights: {listed(found)}. Name the one that you use, "
            f"as --weights {next(iter(found))}."
        )
    return Checkpoint(first, content)


def _same_values(*both: Weights | nn.Module) -> bool:
    one, other = (list(_state(each).values()) for each in both)
    return len(one) == len(other) and all(map(torch.equal, one, other))


def _state(weights: Weights | nn.Module) -> Weights:
    return weights.state_dict() if isinstance(weights, nn.Module) else weights


def read_weights(path: Path, trust_pickle: bool = False) -> Weights:
    """Of a model's folder, whose file holds one network."""
    with refusing(f"{path} is damaged, or is no weights file", "Save or copy it again."):
        content = _content(path, trust_pickle)
    if isinstance(content, Mapping) and all(isinstance(v, Tensor) for v in content.values()):
        return dict(content)
    return _state(read_checkpoint(path, trust_pickle).weights)


def folder_weights(folder: Path) -> Path:
    for name in (WEIGHTS, "pytorch_model.bin", "pytorch_model.pth", "model.pth"):
        if (folder / name).is_file():
            return folder / name
    raise InputError(f"{folder} has no {WEIGHTS}. Copy the whole model folder again.")


def _content(path: Path, trust_pickle: bool) -> Any:
    with path.open("rb") as file:
        start = file.read(9)
    if start[8:] == b"{" and not start.startswith(b"PK\3\4"):  # a length, then a JSON header
        return safetensors.torch.load(path.read_bytes())
    zipped = zipfile.is_zipfile(path)
    with warnings.catch_warnings(action="ignore"):
        try:
            return torch.load(path, map_location="cpu", weights_only=not trust_pickle)
        except pickle.UnpicklingError as error:
            if zipped and not trust_pickle:
                return inert_pickle.load_tensors(path)
            if start.startswith(b"\x80") and not trust_pickle:
                raise InputError(
                    f"{path} is an old pickle that can only be read by running code from it. "
                    "If you trust its maker, add --trust-pickle."
                ) from error
            raise ValueError("it is in neither PyTorch's format nor safetensors") from error


def _weights_within(content: Any, place: str) -> Iterator[tuple[str, Weights | nn.Module]]:
    if isinstance(content, nn.Module):
        yield place or "model", content
    elif isinstance(network := getattr(content, "model", None), nn.Module):  # fastai's Learner
        yield place or "model", network
    elif isinstance(content, Mapping) and place.count("/") < 3:
        named = {key: value for key, value in content.items() if isinstance(key, str)}
        tensors = {key: value for key, value in named.items() if isinstance(value, Tensor)}
        if any("." in key and value.ndim > 1 for key, value in tensors.items()):
            yield from _without_average(tensors, place or "model")
            return
        for key, value in named.items():
            # A pickled module's insides begin with an underscore.
            if not key.startswith("_") and not any(word in key.lower() for word in _NOT_WEIGHTS):
                yield from _weights_within(value, f"{place}/{key}".lstrip("/"))


def _without_average(tensors: Weights, place: str) -> Iterator[tuple[str, Weights]]:
    """A wrapper's moving average is a set of its own, if it is about as large as the rest."""
    average = {key: value for key, value in tensors.items() if _AVERAGE.match(key)}
    rest = {key: value for key, value in tensors.items() if key not in average}
    if not rest or 2 * len(average) < len(rest):
        yield place, tensors
        return
    yield place, rest
    yield (
        "ema",
        {
            _AVERAGE.sub("", key, 1): value
            for key, value in average.items()
            if "." in _AVERAGE.sub("", key, 1)
        },
    )


def plain_weights(network: nn.Module) -> Weights:
    """Copies in the standard layout: safetensors takes no shared or channels-last tensors."""
    return {
        key: value.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for key, value in network.state_dict().items()
        if isinstance(value, Tensor)
    }


def write_weights(network: nn.Module, folder: Path) -> None:
    content = safetensors.torch.save(plain_weights(network), metadata={"format": "pt"})
    (folder / WEIGHTS).write_bytes(content)


def write_module(network: nn.Module, folder: Path) -> None:
    content = io.BytesIO()  # so that a full disk is an OSError
    torch.save(network, content)
    (folder / PICKLED_MODULE).write_bytes(content.getbuffer())
