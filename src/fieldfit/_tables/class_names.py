"""Matching a typed class name to a model's."""

from collections.abc import Sequence
from functools import lru_cache

from fieldfit._tables.cells import fold


def match_class(name: str, classes: Sequence[str]) -> int | None:
    """The index of `name` in `classes`: an exact match, or else the only loose one."""
    exact, loose = _indices(tuple(classes))
    return exact[name] if name in exact else loose.get(fold(name))


@lru_cache(maxsize=16)
def _indices(classes: tuple[str, ...]) -> tuple[dict[str, int], dict[str, int | None]]:
    exact: dict[str, int] = {}
    loose: dict[str, int | None] = {}
    for index, name in enumerate(classes):
        exact.setdefault(name, index)
        folded = fold(name)
        loose[folded] = None if folded in loose else index
    return exact, loose
