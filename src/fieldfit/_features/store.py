"""The cache of features on disk. It only saves time, so no fault of it may stop a run."""

import os
import sqlite3
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from pathlib import Path

from platformdirs import user_cache_path

from fieldfit._core.progress import log

FOLDER_VARIABLE = "FIELDFIT_CACHE"
MOST_BYTES = 10**9
_FILE = "features-1.db"  # another layout takes another number
_PATIENCE_SECONDS = 20
_SCHEMA = """
    create table if not exists features (key blob unique, used int, checksum int, row blob);
    create index if not exists by_use on features (used);
"""


class FeatureStore:
    """Rows of bytes by key. Past `MOST_BYTES`, those that were used longest ago go.

    A run never pushes out its own rows. If it outgrows the store, its rerun finds the first ones.
    """

    def __init__(self, file: Path) -> None:
        self._file, self._writable, self._opened = file, True, time.time()
        self._database: sqlite3.Connection | None = None

    def read(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        found, query = {}, "select checksum, row from features where key = ?"
        with self._open() as database:
            for key in keys if database else ():
                assert database is not None
                checksum, row = database.execute(query, [key]).fetchone() or (None, None)
                if isinstance(row, bytes) and checksum == zlib.crc32(key + row):
                    found[key] = row
            if database and self._writable:
                now = [(time.time(), key) for key in found]
                database.executemany("update features set used = ? where key = ?", now)
        return found

    def write(self, rows: Mapping[bytes, bytes]) -> None:
        now = time.time()
        values = [(key, now, zlib.crc32(key + row), row) for key, row in rows.items()]
        with self._open() as database:
            if database and self._writable:
                database.executemany("replace into features values (?, ?, ?, ?)", values)
                while _bytes_in_use(database) > MOST_BYTES:
                    if not _drop_oldest(database, self._opened):
                        database.rollback()
                        break

    def close(self) -> None:
        if self._database is not None:
            self._database.close()
        self._database = None

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection | None]:
        """One transaction. After a fault, the store is only read, if it can be."""
        if self._database is None and self._writable:
            with self._surviving():
                self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._database = sqlite3.connect(self._file, timeout=_PATIENCE_SECONDS)
                self._database.executescript("pragma synchronous = off;" + _SCHEMA)
        with self._surviving(), self._database or nullcontext():
            yield self._database

    @contextmanager
    def _surviving(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error, UnicodeError) as error:
            # A damaged schema also shows as a missing column, or as a message that is no text.
            damaged = type(error) in (sqlite3.DatabaseError, UnicodeDecodeError) or (
                getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_ERROR
            )
            if self._writable:
                fate = "is damaged, and will be made anew" if damaged else "cannot be written"
                log.warning(f"The cache {self._file} {fate} ({error}). The result is the same.")
            if damaged or not self._writable:
                self.close()
            if damaged:
                with suppress(OSError):
                    self._file.unlink()
            self._writable = False


def _bytes_in_use(database: sqlite3.Connection) -> int:
    pages, free, size = (
        database.execute(f"pragma {name}").fetchone()[0]
        for name in ("page_count", "freelist_count", "page_size")
    )
    return (pages - free) * size


def _drop_oldest(database: sqlite3.Connection, before: float) -> int:
    oldest = "select rowid from features where used < ? order by used, rowid limit 8"
    return database.execute(f"delete from features where rowid in ({oldest})", [before]).rowcount


feature_store: ContextVar[FeatureStore | None] = ContextVar("feature_store", default=None)
in_benchmark: ContextVar[bool] = ContextVar("in_benchmark", default=False)


@contextmanager
def caching_features(wanted: bool) -> Iterator[None]:
    """In the user's cache folder, unless a benchmark has its own."""
    folder = os.environ.get(FOLDER_VARIABLE) or user_cache_path("fieldfit", appauthor=False)
    if wanted and in_benchmark.get():
        yield
        return
    with _storing(FeatureStore(Path(folder).expanduser() / _FILE) if wanted else None):
        yield


@contextmanager
def sharing_features(folder: Path) -> Iterator[None]:
    """For a benchmark, whose cells share their work."""
    token = in_benchmark.set(True)
    try:
        with _storing(FeatureStore(folder / _FILE)):
            yield
    finally:
        in_benchmark.reset(token)


@contextmanager
def _storing(store: FeatureStore | None) -> Iterator[None]:
    token = feature_store.set(store)
    try:
        yield
    finally:
        feature_store.reset(token)
        if store is not None:
            store.close()
