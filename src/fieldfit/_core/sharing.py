"""Paths as they stand in pages and records, which are sent to others: without their folders."""

import re
from collections.abc import Sequence
from pathlib import PureWindowsPath

_ROOT = r"(?:[A-Za-z]:[\\/]|[\\/]|~[^\\/]*[\\/])"
# It may follow a prefix, as in fpn:/models/encoder or guide=/models/dino.
_ABSOLUTE = re.compile(rf"(?P<prefix>(?:[\w-]{{2,}}[:=])?)(?P<path>{_ROOT}.*)", re.DOTALL)


def shareable(text: str) -> str:
    """An absolute path keeps only its last name. Any other text stays as it is."""
    if (match := _ABSOLUTE.fullmatch(text)) is None:
        return text
    return f"{match['prefix']}.../{PureWindowsPath(match['path']).name}"


def shareable_names(names: Sequence[str]) -> list[str]:
    """The absolute ones among some images' names keep as few folders as tell them all apart."""
    parts = {name: name.split("/") for name in names if re.match(_ROOT, name)}
    others = set(names) - parts.keys()
    for depth in range(1, max(map(len, parts.values()), default=0)):
        short = {name: "/".join(own[-depth:]) for name, own in parts.items()}
        if len(set(short.values()) - others) == len(parts):
            return [short.get(name, name) for name in names]
    return list(names)
