"""A folder of results that is either finished or visibly not, and that one run owns at a time.

Work goes to `.partial/` inside the folder and is moved up when it is whole, the file that marks
it as finished last. `.fieldfit` lists what was written, so that nothing else is ever replaced.
"""

import hashlib
import os
import shutil
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from types import TracebackType
from typing import Any

from filelock import FileLock, Timeout

from fieldfit._core.errors import InputError, RunError
from fieldfit._core.files import (
    PathLike,
    atomic_file,
    check_writable,
    read_json,
    write_failure,
    write_json,
)
from fieldfit._core.progress import log

FORMAT_VERSION = 1  # of the list in `.fieldfit`
_MANIFEST, _PARTIAL, _LOCK = ".fieldfit", ".partial", ".fieldfit.lock"
ANSWERS = ".answers.json"  # of an unfinished run. Only its end removes them.
_MARKERS = ("fieldfit.json", "run.json")


def is_output_folder(folder: Path) -> bool:
    return any(os.access(folder / name, os.F_OK) for name in (_MANIFEST, _PARTIAL, ANSWERS))


def unedited_outputs(files: Sequence[Path]) -> set[Path]:
    """Those of the files, which share a folder of results if any, that fieldfit wrote so."""
    above = files[0].resolve().parents
    if (root := next((each for each in above if (each / _MANIFEST).is_file()), None)) is None:
        return set()
    written = {root / name: own for name, own in read_json(root / _MANIFEST)["files"].items()}
    return {f for f in files if f.resolve() in written and written[f.resolve()] == _digest(f)}


def amend_output(file: Path, change: Callable[[str], str]) -> None:
    """Change a text among finished results, which still counts as fieldfit's. Edited ones stay."""
    if not (file.is_file() and unedited_outputs([file])):
        return
    manifest, text = read_json(file.with_name(_MANIFEST)), change(file.read_bytes().decode())
    with atomic_file(file) as scratch:
        scratch.write_bytes(text.encode())
    manifest["files"][file.name] = _digest(file)
    write_json(file.with_name(_MANIFEST), manifest)


class OutputFolder:
    """Entering checks and locks the folder. Write below `staging`, then call `commit`."""

    def __init__(
        self, path: PathLike, *, overwrite: bool, resume: bool = False, inputs: Iterable[Any] = ()
    ) -> None:
        self.path = Path(path)
        self.staging = self.path / _PARTIAL / "results"
        self.checkpoint = self.path / _PARTIAL / "checkpoint.pt"
        self._overwrite, self._resume = overwrite, resume
        self._inputs = [
            Path(source)
            for source in inputs
            if isinstance(source, str | os.PathLike) and os.access(source, os.F_OK)
        ]
        self._lock = FileLock(self.path / _LOCK, blocking=False)
        self._earlier: dict[str, Any] = {"files": {}}
        self._written: dict[str, str] = {}
        self._identity: Mapping[str, Any] = {}
        self._stranded = False

    def __enter__(self) -> "OutputFolder":
        check_writable(self.path / _MANIFEST)
        self._made = list(
            takewhile(lambda each: not each.exists(), [self.path, *self.path.parents])
        )
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire()
        except Timeout:
            raise InputError(
                f"Another run is writing to {self.path}. Wait for it, or choose another --out."
            ) from None
        try:
            self._check()
        except InputError:
            self._unlock()
            raise
        return self

    def _check(self) -> None:
        if (self.path / _MANIFEST).exists():
            self._earlier = read_json(self.path / _MANIFEST)
        elif not is_output_folder(self.path) and any(self.path.glob("[!.]*")):
            raise InputError(
                f"{self.path} exists, and holds files that fieldfit did not write. Choose "
                "another --out."
            )
        self._interrupted = self.checkpoint.exists()
        self._resume = self._resume and (self._interrupted or not self._overwrite)
        if self._resume and not self._interrupted and self._earlier.get("finished"):
            return
        if self._interrupted and not (self._resume or self._overwrite):
            raise InputError(
                f"{self.path} holds an unfinished run. Add --resume to go on with it, or "
                "--overwrite to start again."
            )
        if self._earlier["files"] and not (self._resume or self._overwrite):
            raise InputError(f"{self.path} exists. Choose another --out, or add --overwrite.")
        self._check_replaceable()

    def _check_replaceable(self) -> None:
        files = {self.path.resolve() / name: d for name, d in self._earlier["files"].items()}
        for source in self._inputs:
            place = source.resolve()
            inside = place.is_relative_to(self.path.resolve())
            if inside and any(file.is_relative_to(place) for file in files):
                raise InputError(
                    f"{source} is an input, and is never replaced. Choose another --out."
                )
        for file, digest in files.items():
            if _is_edited(file, digest):
                raise InputError(
                    f"{file} was edited after fieldfit wrote it, so it is not replaced. Move it "
                    "away, or choose another --out."
                )

    def begin(self, identity: Mapping[str, Any] | None = None) -> bool:
        """Call once all input is accepted. False means that a resumed run had finished already.

        `identity` holds, as JSON values, all that a resumed run must share with its first part.
        """
        self._identity = identity or {}
        record = self.path / _PARTIAL / "identity.json"
        if self._resume and self._interrupted:
            self._compare(read_json(record))
            shutil.rmtree(self.staging, ignore_errors=True)
        elif self._resume and self._earlier.get("finished") and not record.exists():
            self._compare(self._earlier["identity"])
            return False
        else:
            if self._resume:
                log.info("%s holds nothing to resume, so the run starts afresh.", self.path)
            self.discard()
            write_json(record, self._identity)
        self.staging.mkdir(parents=True)
        return True

    def _compare(self, earlier: Mapping[str, Any]) -> None:
        for name in {**earlier, **self._identity}:
            was, now = earlier.get(name), self._identity.get(name)
            if was != now:
                values = f" (was {was}, now {now})" if len(f"{was}{now}") < 60 else ""
                raise InputError(
                    f"{self.path} cannot be resumed: its {name} changed{values}. Repeat the first "
                    "command, or give --overwrite in place of --resume."
                )

    def commit(self, precious: Collection[str] = ()) -> None:
        """Put all that is staged in place of an earlier run's results, or leave both as they are.

        Earlier files that are `precious`, or were edited meanwhile, stay under another name.
        """
        staged = [file for file in self.staging.rglob("*") if file.is_file()]
        new = {
            file.relative_to(self.staging).as_posix(): _digest(file, sync=True) for file in staged
        }
        old, moved = self._earlier["files"], list[tuple[Path, Path]]()

        def move(source: Path, target: Path) -> None:
            target.parent.mkdir(parents=True, exist_ok=True)
            source.replace(target)
            moved.append((source, target))

        self._stranded, kept = True, []
        for name in new.keys() - old.keys() - self._written.keys():
            if (file := self.path / name).exists():
                raise FileExistsError(0, "fieldfit did not write it, so move it away", str(file))
        self._write_manifest(dict.fromkeys([*old, *new], ""), finished=False)
        try:
            for name in sorted(old, key=_finishing_rank, reverse=True):
                file = self.path / name
                if not (file.is_file() and file.resolve().is_relative_to(self.path.resolve())):
                    continue
                if _is_edited(file, old[name]) or (name in precious and old[name] != new.get(name)):
                    kept.append(file.with_stem(f"{file.stem}-{_digest(file)[:8]}"))
                    move(file, kept[-1])
                else:
                    move(file, self.path / _PARTIAL / "replaced" / name)
            for name in sorted(new, key=_finishing_rank):
                move(self.staging / name, self.path / name)
        except (OSError, KeyboardInterrupt):
            for source, target in reversed(moved):
                target.replace(source)
            if self._earlier.get("finished"):
                write_json(self.path / _MANIFEST, self._earlier)
            raise
        for file in kept:
            log.warning("The earlier run's file may hold your work, so it is kept as %s.", file)
        for folder in sorted(
            {parent for name in old for parent in Path(name).parents[:-1]}, reverse=True
        ):
            with suppress(OSError):  # it is still in use
                (self.path / folder).rmdir()
        self._stranded = False
        self._write_manifest(new, finished=True)
        self._earlier, self._written = {"files": {}}, self._written | new
        self.discard()

    def _write_manifest(self, files: Mapping[str, str], finished: bool) -> None:
        files = dict(sorted({**self._written, **files}.items()))
        manifest = {"format_version": FORMAT_VERSION, "finished": finished}
        write_json(self.path / _MANIFEST, manifest | {"identity": self._identity, "files": files})

    def discard(self) -> None:
        """Drop unfinished work. The checkpoint goes first, since it is what a resume trusts."""
        self.checkpoint.unlink(missing_ok=True)
        shutil.rmtree(self.path / _PARTIAL, ignore_errors=True)

    def __exit__(
        self, kind: object, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if not self._stranded:
            shutil.rmtree(self.staging, ignore_errors=True)
            if not self.checkpoint.exists():
                self.discard()
        self._unlock()
        if isinstance(error, OSError) and self._stranded:
            again = "--resume" if self.checkpoint.exists() else "--overwrite"
            raise RunError(
                f"Could not put the results in place: {error.filename or self.path}: "
                f"{error.strerror}. Nothing is lost, and the new results are in {self.staging}. If "
                f"a program has that file open, close it. Then repeat the command with {again}."
            ) from error
        if isinstance(error, OSError):
            raise write_failure(self.path, error) from error

    def _unlock(self) -> None:
        with suppress(OSError):
            (self.path / _LOCK).unlink()
        self._lock.release()
        for folder in self._made:
            with suppress(OSError):  # it holds results
                folder.rmdir()


def _is_edited(file: Path, digest: str) -> bool:
    return bool(digest) and file.exists() and _digest(file) != digest


def _finishing_rank(name: str) -> int:
    base = name.rpartition("/")[2]
    return _MARKERS.index(base) if base in _MARKERS else -1


def _digest(file: Path, sync: bool = False) -> str:
    with file.open("rb+") if sync else file.open("rb") as stream:
        if sync:
            os.fsync(stream.fileno())
        return hashlib.file_digest(stream, "sha256").hexdigest()
