"""Writing single files so that a reader sees the old one or the new one, never half of one."""

import json
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fieldfit._core.errors import InputError, RunError

PathLike = str | os.PathLike[str]


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a scratch path beside `path`, which takes its place if the block succeeds."""
    scratch = path.with_name(f".{uuid.uuid4().hex[:12]}.partial{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    except OSError as error:
        raise write_failure(path, error) from error
    finally:
        if scratch.exists():
            scratch.unlink()


def write_failure(path: Path, error: Exception) -> RunError:
    cause = getattr(error, "strerror", None) or error
    locked = isinstance(error, PermissionError)
    way_out = "Close any program that has it open" if locked else "Free some space"
    return RunError(f"Could not write {path}: {cause}. {way_out}, or choose another place.")


def check_writable(path: Path) -> None:
    """Refuse a destination that cannot be made, before any work is spent on it."""
    parent = next(folder for folder in path.absolute().parents if folder.exists())
    if not parent.is_dir():
        raise InputError(f"Cannot write {path}: {parent} is a file. Choose another place.")
    if not os.access(parent, os.W_OK):
        raise InputError(f"Cannot write {path}: {parent} is read-only. Choose another place.")


def check_output_file(path: Path, overwrite: bool, inputs: Iterable[object] = ()) -> None:
    """Refuse to write over an input or a folder, or over any file unless asked to."""
    check_writable(path)
    if not path.exists():
        return
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file to write.")
    for source in inputs:
        if (
            isinstance(source, str | os.PathLike)
            and Path(source).exists()
            and path.samefile(source)
        ):
            raise InputError(f"{path} is an input, and is never replaced. Choose another name.")
    if not overwrite:
        raise InputError(f"{path} exists. Choose another name, or add --overwrite.")


def write_json(path: Path, content: Any) -> None:
    with atomic_file(path) as scratch:
        scratch.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def read_versioned(path: Path, version: int) -> dict[str, Any]:
    content = read_json(path)
    if content.get("format_version") != version:
        raise InputError(
            f"{path.parent} has format version {content.get('format_version')!r}, and this "
            f"fieldfit reads version {version}. Upgrade fieldfit, or restore {path.name}."
        )
    return content


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read ({error}). Restore it from a copy.") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} holds no JSON object. Restore it from a copy.")
    return content
