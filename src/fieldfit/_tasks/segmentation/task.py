"""The segmentation task: its defaults, its rows of pixels, and how it reads frames."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from pandas import DataFrame
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate, pad

from fieldfit._assess.frames import miou_difference
from fieldfit._assess.metrics import Scorecard
from fieldfit._core.contracts import (
    Batch,
    Forward,
    Outputs,
    Recipe,
    Schedule,
    Setup,
    Stream,
    TaskDefaults,
    polynomial_decay,
)
from fieldfit._core.errors import InputError
from fieldfit._core.options import InferenceOptions, PredictOptions, TrainingOptions
from fieldfit._core.output_folder import OutputFolder
from fieldfit._core.task import IGNORED, SEGMENTATION
from fieldfit._data.augment import warp
from fieldfit._data.cache import ArrayStore, ImageCache, read_images
from fieldfit._data.fitting import fit_frame
from fieldfit._data.listing import Listing, random_places
from fieldfit._engine.ranks import rank
from fieldfit._methods.pixels.method import with_pixel_schedule
from fieldfit._models.model import Model, origin_of
from fieldfit._models.splitting import Split
from fieldfit._tables import write_table
from fieldfit._tasks.base import BaseTask, Cost, Sheet
from fieldfit._tasks.segmentation.annotation.given import GivenMasks
from fieldfit._tasks.segmentation.annotation.sheet import FRAMES, read_frames, write_frames
from fieldfit._tasks.segmentation.domain import SAMPLED_FRAMES, FrameDomain
from fieldfit._tasks.segmentation.layouts import LabelledFrames, list_frames
from fieldfit._tasks.segmentation.masks import MaskCache, Numbering
from fieldfit._tasks.segmentation.streams import FrameStream, SpatialPrior, training_grid
from fieldfit._tasks.segmentation.tiles import TestTime, frame_logits, pixel_rows

_SOURCE_FRAMES = 50  # that show the guide the classes


@dataclass
class Segmentation(BaseTask):
    test_time: TestTime = field(default_factory=TestTime)
    batch_size: int = 1  # frames differ in size

    name = SEGMENTATION
    unit = "pixel"
    metric = ("miou", "mIoU")
    default_arch = "fpn"
    source_free_methods = "auto, teacher or bn"
    guide_sees_patches = True
    smallest_batch = 1
    unsupported: ClassVar[Mapping[str, str]] = {
        option: f"{option} serves classification only. Drop it for a segmenter."
        for option in (
            "--freeze-backbone",
            "--train last",
            "--scores",
            "--threshold",
            "--interactive",
            "--more-of",
            "--precision",
            "--recall",
            "--require",
            "--student",
            "--add-classes",
        )
    } | {
        "centroids": "this method serves classification, and the model is a segmenter. Use "
        "teacher, or with --source one of cbst, crst, cbst-ebm and crst-ebm.",
    }
    defaults = TaskDefaults(
        supervised=Schedule(
            epochs=16, batch_size=8, rate=5e-2, optimiser="adam", decay=polynomial_decay
        ),
        label_smoothing=0.0,
        fine_tuning=Schedule(
            epochs=6, batch_size=4, rate=1e-2, optimiser="adam", decay=polynomial_decay
        ),
        self_training=Schedule(batch_size=4, rate=2.5e-3, optimiser="adam"),
        self_training_statistics="blended",
        matches_colours=True,
        labels_drift=True,
        teacher_batch_size=4,
        teacher_statistics="blended",
        energy="bounded",
    )

    @classmethod
    def for_model(cls, model: Model, options: InferenceOptions) -> Self:
        if len(model.classes) > IGNORED:
            raise InputError(
                f"The model has {len(model.classes)} classes; masks hold {IGNORED} at most."
            )
        multiple = model.preprocessing.side_multiple
        return cls(TestTime(multiple, tuple(options.test_scales), options.test_flip))

    def scaled(self, factor: float) -> Self:
        scales = tuple(factor * scale for scale in self.test_time.scales)
        return replace(self, test_time=replace(self.test_time, scales=scales))

    def infer(
        self, forward: Forward, stream: Stream, indices: Sequence[int]
    ) -> Iterator[tuple[Batch, Outputs]]:
        assert isinstance(stream, FrameStream)
        for index in indices:
            grid = stream.label_grid(index)
            bands = frame_logits(forward, stream.frame(index), grid, self.test_time)
            rows = torch.cat([pixel_rows(band) for band in bands])
            yield Batch(torch.tensor([index]), grid=grid), Outputs(rows)

    def grid(self, inputs: Tensor) -> tuple[int, int]:
        return training_grid(inputs.shape[-2:])

    def rows(self, outputs: Outputs, inputs: Tensor) -> Outputs:
        return Outputs(pixel_rows(interpolate(outputs.logits, self.grid(inputs), mode="bilinear")))

    def new_bank(self) -> "PixelBank":
        return PixelBank()

    def spatial_prior(self, source: Stream | None, classes: int) -> SpatialPrior:
        assert isinstance(source, FrameStream)
        return SpatialPrior(source, classes)

    def student(
        self, recipe: Recipe, setup: Setup, options: TrainingOptions, images: int, labelled: bool
    ) -> Recipe:
        return with_pixel_schedule(recipe, images, labelled)

    def list_labelled(
        self, images: Any, classes: Sequence[str], part: str, per_class: int | None = None
    ) -> LabelledFrames:
        frames = images if isinstance(images, LabelledFrames) else list_frames(images, split=part)
        if per_class is None:
            return frames
        return frames.part(sorted(random_places(frames.listing.names)[:_SOURCE_FRAMES]))

    def find_labels(
        self, given: Sequence[Any], images: Listing, model: Model, all_classes: Sequence[str]
    ) -> GivenMasks:
        return GivenMasks(given, images, model, all_classes)

    def read(self, model: Model, listing: Listing, split: Split = Split.INPUT) -> FrameDomain:
        cache = read_images(listing, model.preprocessing, fit_frame)
        return FrameDomain(self, cache, model)

    def read_labelled(
        self, model: Model, labelled: LabelledFrames, split: Split = Split.INPUT
    ) -> FrameDomain:
        return _with_masks(self.read(model, labelled.listing), labelled, keep=True)

    def _checked(self, model: Model, listing: Listing) -> FrameDomain:
        """For a single pass. Decoding twice costs little beside the network, and saves the disk."""
        return FrameDomain(self, ImageCache(listing, model.preprocessing, fit_frame, False), model)

    def evaluate(
        self, model: Model, labelled: LabelledFrames, watched: Sequence[int] = ()
    ) -> Scorecard:
        domain = _with_masks(self._checked(model, labelled.listing), labelled, keep=False)
        return domain.score(model)[0]

    def write_sheet(
        self,
        folder: Path,
        model: Model,
        images: Listing,
        count: int | None,
        chances: Mapping[str, float] | None,
        taught: Callable[[int], bool],
    ) -> DataFrame:
        return write_frames(folder, model, images, count or FRAMES, taught)

    def read_sheet(
        self, labels: Sequence[Any], images: Listing, model: Model, taught: Callable[[int], bool]
    ) -> Sheet:
        return read_frames(labels, images, model, taught)

    def difference(self, card: Scorecard, other: Model, labelled: LabelledFrames) -> dict[str, Any]:
        return miou_difference(card.frames, self.evaluate(other, labelled).frames)

    def by_image(
        self, model: Model, listing: Listing, measure: Callable[[Tensor], Tensor]
    ) -> tuple[list[str], Tensor]:
        domain = self._checked(model, listing)
        order = domain.cache.listing_order()
        return [domain.cache.names[i] for i in order], domain.by_image(model, measure)[order]

    def predict(self, model: Model, listing: Listing, options: PredictOptions) -> DataFrame:
        if options.out is None or Path(options.out).suffix.lower() == ".csv":
            raise InputError("A segmenter gives a mask for each frame. Name a folder as --out.")
        with OutputFolder(options.out, overwrite=options.overwrite, inputs=options.inputs) as out:
            domain = self._checked(model, listing)
            out.begin()
            table = domain.table(
                model, out.staging, None, options.uncertainty_maps, options.min_confidence
            )
            write_table(table, out.staging / "predictions.csv")
            out.commit()
        return table

    def deployed_logits(self, model: Model, forward: Forward, images: Tensor) -> Tensor:
        """They have the size of the input."""
        height, width = images.shape[2:]
        step = model.preprocessing.side_multiple
        tall, wide = ((side + step - 1) // step * step for side in (height, width))
        if step > 1:
            images = pad(images, (0, wide - width, 0, tall - height), "replicate")
        logits = interpolate(forward(images).logits, (tall, wide), mode="bilinear")
        return logits[:, :, :height, :width]

    def cost(self, model: Model, sample: Image.Image | None, images: int) -> Cost:
        used = model.preprocessing
        height, width = used.size if sample is None else fit_frame(sample, used).shape[:2]
        # The verdict takes four passes over a sample, and then both models draw every mask.
        other = 4 * min(1, SAMPLED_FRAMES / images) + 2.5 * rank().total
        return Cost((height, width), used.window, other)


def _with_masks(domain: FrameDomain, labelled: LabelledFrames, keep: bool) -> FrameDomain:
    cache, classes, origin = domain.cache, domain.model.classes, origin_of(domain.model)
    numbering = Numbering(classes, origin.reduces_labels, origin.renumbered)
    photos = list(map(labelled.listing.fetch, cache.places))
    masks = MaskCache(labelled, cache.places, cache.full_sizes, numbering, keep, photos)
    return replace(domain, labels=masks)


class PixelBank:
    """Holds one map for each frame, and cuts from it the window that a batch shows."""

    def __init__(self) -> None:
        self._store = ArrayStore(np.float16)

    def write(self, batch: Batch, rows: Tensor) -> None:
        assert batch.grid is not None
        self._store[int(batch.indices)] = rows.T.unflatten(1, batch.grid).cpu().numpy()

    def read(self, batch: Batch) -> Tensor:
        maps = [torch.from_numpy(self._store[i]).float()[None] for i in batch.indices.tolist()]
        if batch.windows is not None and batch.grid is not None:
            maps = [warp(m, w[None], batch.grid) for m, w in zip(maps, batch.windows, strict=True)]
        return pixel_rows(torch.cat(maps))
