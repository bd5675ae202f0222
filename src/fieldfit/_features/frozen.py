"""A frozen network's features, computed once for each input and then read from the cache."""

import hashlib
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from fieldfit._core.contracts import Outputs, Stream, Task
from fieldfit._engine.inference import infer
from fieldfit._features.store import feature_store
from fieldfit._models.model import Model
from fieldfit._models.networks.building import is_digit_network
from fieldfit._models.splitting import backbone_digest, backbone_features

Network = Callable[[Tensor], Tensor]
_ROUNDING = 0.02  # of a feature vector's length: what 16 bits, or another batch, can move it by


class CachedEncoder:
    """A network that looks its outputs up first. `identity` names its weights and its settings.

    A row's key also holds the very input, and the kind of device. No key can hold the network's
    code, so the first row that is found is computed again, and if it differs, none is trusted.
    """

    def __init__(self, network: Network, identity: Callable[[], str]) -> None:
        self._network, self._store = network, feature_store.get()
        self._identity = "" if self._store is None else identity()
        self._trusted: bool | None = None

    def __call__(self, inputs: Tensor) -> Tensor:
        if self._store is None:
            return self._network(inputs)
        keys = self._keys(inputs)
        stored = {} if self._trusted is False else self._store.read(keys)
        rows = {
            key: torch.from_numpy(np.frombuffer(row, "<f4").copy()) for key, row in stored.items()
        }
        if rows and self._trusted is None:
            key, row = next(iter(rows.items()))
            fresh = self._network(inputs[keys.index(key)][None])[0].float().cpu()
            self._trusted = fresh.shape == row.shape and bool(
                (fresh - row).norm() <= _ROUNDING * fresh.norm()
            )
            rows = rows if self._trusted else {}
        if missing := {key: place for place, key in enumerate(keys) if key not in rows}:
            computed = self._network(inputs[list(missing.values())]).float().cpu()
            new = dict(zip(missing, computed, strict=True))
            self._store.write(
                {key: row.numpy().astype("<f4").tobytes() for key, row in new.items()}
            )
            rows |= new
        return torch.stack([rows[key] for key in keys])

    def _keys(self, inputs: Tensor) -> list[bytes]:
        """Pixels come from bytes, so bytes lose nothing of them."""
        exact = (inputs * 255).round().byte() if inputs.is_floating_point() else inputs
        start = repr((self._identity, inputs.device.type, tuple(inputs.shape[1:]))).encode()
        return [hashlib.sha256(start + row.tobytes()).digest() for row in exact.cpu().numpy()]


def features_of(
    network: Network, task: Task, images: Stream, indices: Sequence[int], title: str
) -> Tensor:
    passes = infer(task, lambda pixels: Outputs(network(pixels)), images, title, indices)
    return torch.cat([outputs.logits.cpu() for _, outputs in passes])


def frozen_features(
    model: Model, task: Task, images: Stream, indices: Sequence[int], title: str
) -> Tensor:
    model.network.eval()
    network: Network = partial(backbone_features, model)
    if not is_digit_network(model):  # which is quicker than a look-up
        network = CachedEncoder(network, partial(backbone_digest, model))
    return features_of(network, task, images, indices, title)
