"""A frozen backbone's features. A benchmark keeps them on disk, for its cells to share."""

import hashlib
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from contextvars import ContextVar
from pathlib import Path

import torch
from torch import Tensor

from fieldfit._core.contracts import Batch, Outputs
from fieldfit._core.task import Task
from fieldfit._data.streams import ImageStream
from fieldfit._engine.inference import infer
from fieldfit._models.model import Model
from fieldfit._models.networks.building import is_digit_network
from fieldfit._models.splitting import backbone_digest, backbone_features


class FeatureStore:
    """A key is a digest of the network and of the pixels, so no row can go stale."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        database.execute("create table if not exists features (key blob primary key, row blob)")

    def __contains__(self, key: bytes) -> bool:
        return bool(
            self._database.execute("select 1 from features where key = ?", [key]).fetchone()
        )

    def write(self, keys: Sequence[bytes], rows: Tensor) -> None:
        pairs = zip(keys, (row.tobytes() for row in rows.numpy()), strict=True)
        with self._database:
            self._database.executemany("replace into features values (?, ?)", pairs)

    def read(self, keys: Sequence[bytes]) -> Tensor:
        query = "select row from features where key = ?"
        rows = bytearray().join(self._database.execute(query, [key]).fetchone()[0] for key in keys)
        return torch.frombuffer(rows, dtype=torch.float32).view(len(keys), -1).clone()


feature_store: ContextVar[FeatureStore | None] = ContextVar("feature_store", default=None)


@contextmanager
def sharing_features(file: Path) -> Iterator[None]:
    with closing(sqlite3.connect(file, timeout=600)) as database:
        token = feature_store.set(FeatureStore(database))
        try:
            yield
        finally:
            feature_store.reset(token)


def frozen_features(
    model: Model, task: Task, images: ImageStream, indices: Sequence[int], title: str
) -> Tensor:
    def computed(wanted: Sequence[int]) -> Iterator[tuple[Batch, Outputs]]:
        model.network.eval()
        return infer(task, lambda x: Outputs(backbone_features(model, x)), images, title, wanted)

    store = feature_store.get()
    if store is None or is_digit_network(model):  # quicker than a look-up
        return torch.cat([outputs.logits.cpu() for _, outputs in computed(indices)])
    backbone = backbone_digest(model).encode()
    keys = {index: hashlib.sha256(backbone + images.digest(index)).digest() for index in indices}
    if missing := [index for index, key in keys.items() if key not in store]:
        for batch, outputs in computed(missing):
            store.write([keys[index] for index in batch.indices.tolist()], outputs.logits.cpu())
    return store.read([keys[index] for index in indices])
