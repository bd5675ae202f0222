"""The frames to label with their predicted masks, for a person to correct and not to draw."""

from collections.abc import Mapping
from pathlib import Path

from fieldfit._data.decoding import decode
from fieldfit._data.listing import Listing
from fieldfit._models.model import Model
from fieldfit._tasks.segmentation.annotation import cvat, label_studio
from fieldfit._tasks.segmentation.annotation.recognising import remember_draft
from fieldfit._tasks.segmentation.maps import flat_names, read_written_map

FOLDER = "to-label"


def write_drafts(run: Path, images: Listing, paths: Mapping[str, str], model: Model) -> None:
    """`paths` leads from each frame to its predicted mask, which `run` holds already."""
    if not paths:
        return
    places = {name: place for place, name in enumerate(images.names)}
    flat, folder = flat_names(images.shown_names), run / FOLDER
    (folder / "frames").mkdir(parents=True)
    frames = {}
    for path, mask in paths.items():
        picture = decode(images.fetch(places[path]), 3, None, model.preprocessing.pixel_range).image
        picture.save(folder / "frames" / flat[places[path]])
        draft = read_written_map(run / "masks" / mask)
        frames[images.shown_names[places[path]]] = picture, draft
        remember_draft(images.digest(places[path]), draft)
    label_studio.write_tasks(folder / "label-studio.json", frames, model.classes)
    names = (flat[places[path]].removesuffix(".png") for path in paths)
    masks = {name: mask for name, (_, mask) in zip(names, frames.values(), strict=True)}
    cvat.write_archive(folder / "cvat.zip", masks, model.classes)
