"""Progress bars and the library's messages, on standard error."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from fieldfit._core.progress import log, tracker

_SECONDS_BETWEEN_LINES = 10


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
def speaking() -> Iterator[None]:
    handler, level = _Messages(), log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    token = tracker.set(_bar if sys.stderr.isatty() else _Lines())
    try:
        yield
    finally:
        tracker.reset(token)
        log.setLevel(level)
        log.removeHandler(handler)
