"""A table's folder. Each finished cell is a file in it, so a stopped table resumes."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from fieldfit._bench.protocol import Protocol
from fieldfit._core.errors import InputError
from fieldfit._core.files import check_writable, read_json, read_versioned, write_json

FORMAT_VERSION = 1
_DESCRIPTION = "bench.json"


def continued(out: Path, protocol: Protocol) -> Protocol:
    """The protocol to write to `out` by. A table begun without fresh images stays without."""
    check_writable(out / _DESCRIPTION)
    if not (out / _DESCRIPTION).exists():
        if any(out.glob("[!.]*")):
            raise InputError(f"{out} holds files that bench did not write. Choose another --out.")
        return protocol
    stored = {"scores_fresh": False} | read_versioned(out / _DESCRIPTION, FORMAT_VERSION)
    if not _cell_files(out):
        return protocol
    protocol = replace(protocol, scores_fresh=stored["scores_fresh"])
    for name, value in asdict(protocol).items():
        if stored.get(name) != value:
            raise InputError(
                f"{out} holds a table whose {name.replace('_', '-')} is {stored.get(name)}, not "
                f"{value}. Repeat its options, or choose another --out."
            )
    return protocol


def check_unchanged(out: Path, digests: Mapping[str, str]) -> None:
    """`digests` are those of the tasks' files now. Cells of other files must not join them."""
    for cell in stored_cells(out):
        if cell["task"] in digests and cell.get("digest") not in (None, digests[cell["task"]]):
            raise InputError(
                f"{out} holds results for '{cell['task']}' that were measured on other images, "
                "labels or weights than it has now. Choose another --out."
            )


@contextmanager
def claimed(out: Path, protocol: Protocol) -> Iterator[None]:
    out.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(out / ".fieldfit.lock").acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"Another bench is writing to {out}. Wait, or choose another --out."
        ) from None
    with lock:
        write_json(out / _DESCRIPTION, {"format_version": FORMAT_VERSION, **asdict(protocol)})
        yield


def cell_file(out: Path, task: str, method: str, prior: str, seed: int) -> Path:
    row = hashlib.sha256(f"{method} {prior}".encode()).hexdigest()[:12]  # a method may be a path
    return out / "cells" / f"{task}-seed{seed}-{row}.json"


def stored_cells(out: Path) -> list[dict[str, Any]]:
    return [read_json(file) for file in _cell_files(out)]


def _cell_files(out: Path) -> list[Path]:
    return sorted((out / "cells").glob("[!.]*.json"))
