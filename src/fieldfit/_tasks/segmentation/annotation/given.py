"""The value of `--labels` for a segmenter."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fieldfit._core.contracts import KnownLabels
from fieldfit._core.errors import InputError
from fieldfit._core.progress import log
from fieldfit._core.task import IGNORED
from fieldfit._data.cache import ArrayStore, ImageCache
from fieldfit._data.listing import Listing
from fieldfit._models.model import Model, origin_of
from fieldfit._tasks.segmentation.annotation.finding import DrawnMasks
from fieldfit._tasks.segmentation.annotation.recognising import corrected, draft_behind
from fieldfit._tasks.segmentation.layouts import LabelledFrames
from fieldfit._tasks.segmentation.masks import MaskCache, Numbering

MOST_MASKS = 500


class _ListedMasks:
    """Some frames of a labelled set, as `bench` gives them."""

    exported = False

    def __init__(self, frames: LabelledFrames, names: Sequence[str]) -> None:
        self._frames = frames
        self.files = {names.index(name): row for row, name in enumerate(frames.listing.names)}

    def of(self, places: Iterable[int]) -> LabelledFrames:
        return self._frames.part([self.files[place] for place in places])


class GivenMasks:
    def __init__(
        self, sources: Sequence[Any], images: Listing, model: Model, all_classes: Sequence[str]
    ) -> None:
        if not all(isinstance(source, str | os.PathLike | LabelledFrames) for source in sources):
            raise InputError("For a segmenter, labels must be the path of a folder of masks.")
        self._model, self._all_classes, self._images = model, all_classes, images
        self._drawn = [
            _ListedMasks(source, images.names)
            if isinstance(source, LabelledFrames)
            else DrawnMasks(Path(source), images.names, all_classes, images.where)
            for source in sources
        ]
        self.places = {place for each in self._drawn for place in each.files}
        if len(self.places) > MOST_MASKS:
            raise InputError(
                f"--labels has {len(self.places):,} masks, and the limit is {MOST_MASKS}. Give "
                "fewer, or train on them all with fieldfit train."
            )

    def known(self, cache: ImageCache) -> KnownLabels:
        """Two masks of one frame are merged, unless they contradict each other."""
        masks, sources = ArrayStore(np.uint8), dict[int, str]()
        if missing := len(self.places.difference(cache.places)):
            log.warning("%d of the masks are not used: their frames cannot be read.", missing)
        for drawn in self._drawn:
            indices = [index for index, place in enumerate(cache.places) if place in drawn.files]
            if not indices:
                continue
            where, read = self._read(drawn, cache, indices)
            for row, index in enumerate(indices):
                mask = read[row]
                if index in sources:
                    earlier = masks[index]
                    if (np.maximum(mask, earlier)[mask != earlier] != IGNORED).any():
                        raise InputError(
                            f"{sources[index]} and {where} have different masks of "
                            f"{cache.names[index]}. Keep one of them."
                        )
                    mask = np.minimum(mask, earlier)
                if (mask != IGNORED).any():
                    masks[index], sources[index] = mask, where
        if not sources:
            raise InputError("No mask of --labels belongs to a frame that can be read.")
        drafts = self._drafts(cache, masks, sources)
        untouched = {i for i, draft in drafts.items() if not corrected(masks[i], draft).any()}
        if untouched == sources.keys():
            raise InputError(
                f"{next(iter(sources.values()))} holds a model's own masks, without a correction. "
                "Correct them, and export them again."
            )
        if untouched:
            log.warning(
                "%d of the masks are drafts without a correction, and are not used.", len(untouched)
            )
        labelled, empty = (
            torch.tensor(sorted(sources.keys() - untouched)),
            torch.zeros(0, dtype=torch.long),
        )
        return KnownLabels(labelled, torch.zeros_like(labelled), empty, empty, masks, drafts)

    def _drafts(
        self, cache: ImageCache, masks: ArrayStore, indices: Iterable[int]
    ) -> dict[int, np.ndarray]:
        found = ((i, draft_behind(self._images.digest(cache.places[i]), masks[i])) for i in indices)
        return {index: draft for index, draft in found if draft is not None}

    def _read(
        self, drawn: DrawnMasks | _ListedMasks, cache: ImageCache, indices: Sequence[int]
    ) -> tuple[str, MaskCache]:
        frames, classes = drawn.of(cache.places[index] for index in indices), self._model.classes
        if len(classes) < len(self._all_classes):
            cut = frames.only(classes, self._all_classes)
            frames = replace(cut, dropped=cut.dropped + frames.dropped)
        sizes = [cache.full_sizes[index] for index in indices]
        origin, places = origin_of(self._model), [cache.places[index] for index in indices]
        numbering = Numbering(classes, origin.reduces_labels, origin.renumbered)
        # A tool's export shows a photo upright.
        photos = [] if drawn.exported or not cache.on_disk else map(self._images.fetch, places)
        read = MaskCache(frames, range(len(indices)), sizes, numbering, photos=list(photos))
        return frames.listing.where, read
