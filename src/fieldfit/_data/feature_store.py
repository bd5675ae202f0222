"""Frozen features on disk, so that the cells of a benchmark compute each of them once."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from contextvars import ContextVar
from pathlib import Path

import torch
from torch import Tensor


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
