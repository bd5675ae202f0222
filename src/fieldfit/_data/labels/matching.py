"""From the way in which a table names an image to that image."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from fieldfit._data.formats import is_image
from fieldfit._tables.labels import Names

_Parts = tuple[str, ...]
_ADDRESS = re.compile(r"\w+://|/data/(upload|local-files)/")


def loose_path(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold().replace("\\", "/").removeprefix("./")


def is_address(text: str) -> bool:
    return _ADDRESS.match(text) is not None


def path_of_address(address: str) -> str:
    """Of a URL, or of one of Label Studio's addresses."""
    if "/data/upload/" in address:  # an uploaded file's name gets a random start
        return re.sub(r"^[0-9a-f]{8}-", "", PurePosixPath(unquote(address)).name)
    return unquote(address.rpartition("?d=")[2].partition("?")[0])


class ImageNames:
    """A table may leave out an image's leading folders, or its extension.

    It may add folders only as far as they lead to `root`, since another site's images can have the
    same names. A labelling tool's own address says nothing of the site.
    """

    def __init__(self, names: Sequence[str], root: Path | None = None) -> None:
        self.names, self._root, self._plain = names, root, Names(names, loose_path)

    def find(self, text: str, any_folders: bool = False) -> list[int]:
        if found := self._plain.find(text):
            return found
        if self._root is not None and (found := self._on_disk.find(text)):
            return found
        if is_address(text):
            text, any_folders = path_of_address(text), True
        parts = _parts(text)
        if found := self._endings.get(parts, []):
            return found
        own = None if self._root is None else _parts(self._root.absolute().name)
        for start in range(1, len(parts)):
            if any_folders or (parts[start - 1],) == own:
                places = self._endings.get(parts[start:], [])
                whole = [p for p in places if len(_parts(self.names[p])) == len(parts) - start]
                if found := whole or places * any_folders:
                    return found
        return []

    @cached_property
    def _on_disk(self) -> Names:
        return Names([str(Path(self._root or "", name)) for name in self.names], os.path.abspath)

    @cached_property
    def _endings(self) -> dict[_Parts, list[int]]:
        endings = defaultdict(list)
        for place, name in enumerate(self.names):
            whole = _parts(name)
            bare = [(*whole[:-1], whole[-1].rpartition(".")[0])] if is_image(name) else []
            for parts in (whole, *bare):
                for start in range(len(parts)):
                    endings[parts[start:]].append(place)
        return dict(endings)


def _parts(path: str) -> _Parts:
    """An upload turns spaces into underscores."""
    return tuple(loose_path(path).replace(" ", "_").split("/"))
