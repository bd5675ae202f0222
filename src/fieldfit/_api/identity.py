"""Digests and versions: what a resumed run must share with its first part."""

import hashlib
import json
import platform
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import torch
from torch import Tensor, nn

from fieldfit._data.masks import MaskCache
from fieldfit._models.model import Model


def versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("fieldfit", "torch", "timm", "pillow")}
    return libraries | {"python": platform.python_version()}


def weights_digest(model: Model) -> str:
    return _digest(json.dumps(model.classes), model.network)


def backbone_digest(model: Model) -> str:
    """The same for models that give the same frozen features."""
    return _digest(repr((model.preprocessing, model._heads)), model._backbone)


def _digest(description: str, network: nn.Module) -> str:
    digest = hashlib.sha256(description.encode())
    for tensor in network.state_dict().values():
        digest.update(tensor.cpu().contiguous().flatten().view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()


def truth_digest(truth: Tensor | MaskCache) -> str:
    if isinstance(truth, MaskCache):
        return truth.digest
    return hashlib.sha256(truth.numpy().tobytes()).hexdigest()


def as_json(values: Mapping[str, Any]) -> dict[str, Any]:
    """The values as they will read back from a file."""
    return json.loads(json.dumps(values, default=str))
