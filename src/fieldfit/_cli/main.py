"""The entry point: it runs a command, shows its progress, and turns failure into a message."""

import ctypes
import io
import logging
import platform
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from cyclopts import CycloptsError, Parameter

from fieldfit._cli.commands import app, describe_commands
from fieldfit._cli.launch import among_ranks, run_as_rank
from fieldfit._core.errors import InputError, RunError
from fieldfit._core.progress import log, tracker

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130
_SECONDS_BETWEEN_LINES = 10


@app.meta.default
def _launch(
    *words: Annotated[str, Parameter(show=False, allow_leading_hyphen=True)],
    quiet: bool = False,
    config: Path | None = None,
) -> int:
    """Refit a trained image model to the place where it is deployed.

    Args:
        quiet: Show only results, warnings and errors.
        config: A TOML file of options, with a table for each command. The command line wins.
    """
    with showing_progress(quiet):
        if config is not None:
            from fieldfit._cli.settings_file import read_options

            commands = [name for name in app if not name.startswith("-")]
            app.config = read_options(config, commands, words[0] if words else "adapt")
        try:
            command, bound, _ = app.parse_args(words, exit_on_error=False, print_error=False)
        finally:
            app.config = None
        if among_ranks() and command.__module__.startswith("fieldfit"):
            return run_as_rank(command, bound) or 0
        return command(*bound.args, **bound.kwargs) or 0


def run(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    if not arguments or {"--help", "-h"} & {*arguments}:
        describe_commands()
    try:
        launch, bound, _ = app.meta.parse_args(arguments, exit_on_error=False, print_error=False)
        return launch(*bound.args, **bound.kwargs) or 0
    except CycloptsError as error:
        return _fail(f"{error} See --help.", BAD_INPUT)
    except InputError as error:
        return _fail(str(error), BAD_INPUT)
    except (RunError, OSError) as error:
        return _fail(str(error), FAILED)
    except KeyboardInterrupt:
        return _fail("interrupted. train and adapt go on if repeated with --resume.", INTERRUPTED)


def _fail(message: str, status: int) -> int:
    print(f"fieldfit: {message}", file=sys.stderr)
    return status


def keep_freed_memory() -> None:
    """glibc hands large blocks back to the kernel, so each step would fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        for setting in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(setting, 2**31 - 1)


class _Pipe(io.FileIO):
    """A reader that leaves, as `head` does, must not stop the work."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            return len(data)


def _outlasting_its_reader(stream: Any) -> Any:
    if not isinstance(stream, io.TextIOWrapper) or stream.isatty():
        return stream
    pipe = io.BufferedWriter(_Pipe(stream.fileno(), "w", closefd=False))
    return io.TextIOWrapper(pipe, stream.encoding, stream.errors, line_buffering=True)


def main() -> None:
    keep_freed_memory()
    sys.stdout, sys.stderr = map(_outlasting_its_reader, (sys.stdout, sys.stderr))
    if isinstance(sys.stdout, io.TextIOWrapper):  # a class name must not crash a narrow terminal
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.exit(run())


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + record.getMessage(), file=sys.stderr)


def _bar(items: Iterable[Any], description: str, total: int) -> Iterator[Any]:
    from rich.console import Console
    from rich.progress import track

    yield from track(items, description, total, console=Console(stderr=True), transient=True)


class _Lines:
    """A log file gets a line now and then, in place of a bar."""

    def __init__(self) -> None:
        self._last = time.monotonic()

    def __call__(self, items: Iterable[Any], description: str, total: int) -> Iterator[Any]:
        for done, item in enumerate(items, start=1):
            yield item
            if time.monotonic() - self._last > _SECONDS_BETWEEN_LINES:
                self._last = time.monotonic()
                print(f"{description}: {done} of {total}", file=sys.stderr)


@contextmanager
def showing_progress(quiet: bool = False) -> Iterator[None]:
    handler, level = _Messages(), log.level
    log.addHandler(handler)
    log.setLevel(logging.WARNING if quiet else logging.INFO)
    token = tracker.set(None if quiet else _bar if sys.stderr.isatty() else _Lines())
    try:
        yield
    finally:
        tracker.reset(token)
        log.setLevel(level)
        log.removeHandler(handler)
