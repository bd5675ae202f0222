"""How the library speaks while it works: a logger, and a hook for progress bars."""

import logging
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any, TypeVar

Item = TypeVar("Item")
Tracker = Callable[[Iterable[Any], str, int], Iterable[Any]]

log = logging.getLogger("fieldfit")
tracker: ContextVar[Tracker | None] = ContextVar("tracker", default=None)


def track(items: Iterable[Item], description: str, total: int) -> Iterable[Item]:
    """Pass `items` through the command's progress bar, if one is installed."""
    show = tracker.get()
    return items if show is None else show(items, description, total)
