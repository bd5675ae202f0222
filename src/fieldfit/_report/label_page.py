"""The page on which a user labels a few images and saves the labels as a table."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from PIL import Image

# Words of a command that only the browser can fill in. No argument can hold a NUL, so none clashes.
RUN, SAVED, NEXT_RUN = "\0run", "\0saved", "\0next-run"


class LabelSheet(NamedTuple):
    kind: Literal["label", "check"]
    paths: Sequence[str]  # in the order to ask
    command: Sequence[str]  # what to run with the saved labels, as unquoted words


def write_label_page(
    file: Path,
    classes: Sequence[str],
    none_word: str,
    sheets: Sequence[LabelSheet],
    image: Callable[[str, int], Image.Image],
) -> None:
    """`image(path, side)` is the upright picture, at least `side` fine where it is that large."""
    file.write_text("")
