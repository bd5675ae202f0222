"""Reading the tensors out of a checkpoint, however it is wrapped, and writing them plainly."""

import io
import pickle
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from fieldfit._core.errors import InputError, listed, refusing
from fieldfit._core.foreign_models import refuse_foreign_file
from fieldfit._core.progress import log
from fieldfit._models.weights import inert_pickle

WEIGHTS, PICKLED_MODULE = "model.safetensors", "module.pt"
Weights = dict[str, Tensor]

_USUAL_KEYS = ("state_dict", "model_state_dict", "model", "model_state", "net", "network")
_NOT_WEIGHTS = ("optim", "sched", "scaler", "callback", "rng", "hyper", "loops")


def read_checkpoint(path: Path, trust_pickle: bool = False) -> Weights | nn.Module:
    """A whole module comes back only from a trusted pickle."""
    refuse_foreign_file(path)
    with refusing(f"{path} is damaged, or is no weights file", "Save or copy it again."):
        content = _content(path, trust_pickle)
    found = dict(_weights_within(content, ""))
    if not found:
        raise InputError(
            f"{path} holds no state dict. If it is a whole pickled module from someone you trust, "
            "add --trust-pickle; or save module.state_dict() instead."
        )
    usual = [place for key in _USUAL_KEYS for place in found if place.split("/")[-1] == key]
    if len(found) > 1 and not usual:
        raise InputError(
            f"{path} holds several sets of weights: {listed(found)}. Save the right one alone."
        )
    place = (usual or list(found))[0]
    if len(found) > 1:
        log.warning(f"{path} holds several sets of weights ({listed(found)}); '{place}' is used.")
    return found[place]


def read_weights(path: Path, trust_pickle: bool = False) -> Weights:
    content = read_checkpoint(path, trust_pickle)
    return content.state_dict() if isinstance(content, nn.Module) else content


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
        yield place, content
    elif isinstance(content, Mapping) and place.count("/") < 3:
        named = {key: value for key, value in content.items() if isinstance(key, str)}
        tensors = {key: value for key, value in named.items() if isinstance(value, Tensor)}
        if any("." in key and value.ndim > 1 for key, value in tensors.items()):
            yield place, tensors
            return
        for key, value in named.items():
            # A pickled module's insides begin with an underscore.
            if not key.startswith("_") and not any(word in key.lower() for word in _NOT_WEIGHTS):
                yield from _weights_within(value, f"{place}/{key}".lstrip("/"))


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
