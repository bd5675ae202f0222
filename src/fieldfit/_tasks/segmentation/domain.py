"""A segmenter's decoded frames, its outputs on them, and the masks that it writes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Protocol, Self

import numpy as np
import torch
from pandas import DataFrame
from torch import Tensor

from fieldfit._assess.confidence import TopClass, top_class_of_parts
from fieldfit._assess.frames import totals_of
from fieldfit._assess.metrics import Scorecard, confusion
from fieldfit._assess.verdict import Assessment, Comparison, Predicted
from fieldfit._core.contracts import Batch, KnownLabels, Outputs
from fieldfit._core.progress import track
from fieldfit._core.task import IGNORED
from fieldfit._data.cache import ArrayStore, ImageCache
from fieldfit._engine.inference import infer
from fieldfit._methods.pixels.labeller import PixelLabeller
from fieldfit._models.model import Model, Readout, device_of, readout_of
from fieldfit._tasks.base import DECIMALS, BaseTask, Domain, LabelRequest
from fieldfit._tasks.segmentation.annotation.drafts import write_drafts
from fieldfit._tasks.segmentation.annotation.recognising import corrected
from fieldfit._tasks.segmentation.choosing import frames_to_label
from fieldfit._tasks.segmentation.evidence import OTHER_SCALE, assess_segmenter
from fieldfit._tasks.segmentation.maps import (
    mask_names,
    palette,
    read_written_map,
    write_mask,
    write_uncertainty,
)
from fieldfit._tasks.segmentation.masks import MaskCache
from fieldfit._tasks.segmentation.streams import CORRECTED, BalancedStream, FrameStream
from fieldfit._tasks.segmentation.tiles import TestTime, frame_logits, pixel_rows
from fieldfit._web.facts import Maps, Masks

SAMPLED_FRAMES, _SAMPLED_PIXELS = 32, 200_000
_RUN_MAPS = ("source-masks", "masks", "uncertainty")  # the folders of a run


class FrameTask(BaseTask, Protocol):
    test_time: TestTime

    def scaled(self, factor: float) -> Self:
        """It shows the network frames of another size."""


@dataclass
class FrameDomain(Domain):
    task: FrameTask
    cache: ImageCache
    model: Model
    labels: MaskCache | None = None

    @cached_property
    def stream(self) -> FrameStream:
        return FrameStream(self.cache, self.model.preprocessing, device_of(self.model), self.labels)

    def part(self, indices: Sequence[int]) -> "FrameDomain":
        return replace(self, cache=self.cache.part(indices))

    def _infer(
        self, model: Model, title: str, indices: Sequence[int] | None = None
    ) -> Iterator[tuple[Batch, Outputs]]:
        model.network.eval()
        return infer(self.task, model, self.pixels(model), title, indices)

    def pixels(self, model: Model) -> FrameStream:
        return self.stream.at_scale(model.preprocessing.scale)

    def outputs(self, model: Model, title: str = "Predicting") -> Outputs:
        frames = range(min(len(self.cache), SAMPLED_FRAMES))  # their order is random
        sample = [
            outputs.logits[:: 1 + len(outputs.logits) * len(frames) // _SAMPLED_PIXELS].cpu()
            for _, outputs in self._infer(model, title, frames)
        ]
        return Outputs(torch.cat(sample))

    def by_image(self, model: Model, measure: Callable[[Tensor], Tensor]) -> Tensor:
        frames = self._infer(model, "Predicting")
        return torch.stack([measure(outputs.logits.cpu()).mean(0) for _, outputs in frames])

    @torch.no_grad()
    def full_logits(self, model: Model, index: int) -> Iterator[Tensor]:
        """The rows of one frame at its full size, in bands from the top down."""
        model.network.eval()
        frame = self.pixels(model).frame(index)
        for band in frame_logits(model, frame, self.cache.full_sizes[index], self.task.test_time):
            yield pixel_rows(band)

    def labelled_stream(self, known: KnownLabels) -> FrameStream:
        assert known.masks is not None
        masks = ArrayStore(np.int16)
        for index in known.indices.tolist():
            mask = known.masks[index]
            draft = (known.drafts or {}).get(index, mask)
            masks[index] = mask + CORRECTED * corrected(mask, draft)
        return BalancedStream(self.cache, self.model.preprocessing, device_of(self.model), masks)

    def assess(self, run: Comparison) -> Assessment:
        smaller = replace(self, task=self.task.scaled(OTHER_SCALE))
        rescaled = (smaller.outputs(side.model, "Assessing") for side in (run.before, run.after))
        return assess_segmenter(run, [outputs.logits.argmax(1) for outputs in rescaled])

    def on_masks(self, models: Sequence[Model], known: KnownLabels) -> np.ndarray:
        """For each model and mask, the right, true and predicted pixels of each class.

        A draft that was left as it was is no evidence against the first model.
        """
        assert known.masks is not None
        totals, indices, classes = [], known.indices.tolist(), len(self.model.classes)
        for index in track(indices, "Assessing", len(indices)):
            said, truth = [self._labels(m, index).numpy() for m in models], known.masks[index]
            counted = truth != IGNORED
            if (draft := (known.drafts or {}).get(index)) is not None:
                counted &= (truth != draft) | (truth == said[0])
            totals.append([totals_of(confusion(truth[counted], x[counted], classes)) for x in said])
        return np.stack(totals, axis=1)

    def _labels(self, model: Model, index: int) -> Tensor:
        bands = [logits.argmax(1).cpu() for logits in self.full_logits(model, index)]
        return torch.cat(bands).view(self.cache.full_sizes[index])

    def to_label(
        self, model: Model, labelled: Sequence[int], teacher: PixelLabeller | None
    ) -> list[int]:
        """The frames whose masks would teach most."""
        if teacher is not None and teacher.shares:
            looks = torch.stack(teacher.looks) if teacher.looks else None
            return frames_to_label(torch.stack(teacher.shares), looks, labelled)
        sample = range(min(len(self.cache), SAMPLED_FRAMES + len(labelled)))
        frames = self._infer(model, "Choosing frames", sample)
        shares = torch.stack([outputs.logits.softmax(1).mean(0).cpu() for _, outputs in frames])
        return frames_to_label(shares, None, labelled)

    def write_labelling_files(self, folder: Path, model: Model, asked: LabelRequest) -> None:
        masks = dict(zip(self.cache.names, mask_names(self.cache.names), strict=True))
        write_drafts(folder, asked.images, {path: masks[path] for path in asked.to_label}, model)

    def run_table(self, before: Predicted, after: Predicted, folder: Path | None) -> DataFrame:
        return self.table(after.model, folder, before.model)

    def table(
        self,
        model: Model,
        folder: Path | None,
        source: Model | None = None,
        uncertainty: bool = True,
        min_confidence: float | None = None,
    ) -> DataFrame:
        """Write each frame's maps below `folder`, if there is one. A row holds the frame's means.

        A run, which has a `source` model, keeps each kind of map in a folder of its own.
        """
        rows, files = [], mask_names(self.cache.names)
        for index in track(self.cache.listing_order(), "Predicting", len(files)):
            top = self._maps(model, index)
            row = {
                "path": self.cache.names[index],
                "mask": files[index],
                "confidence": float(top.confidence.mean()),
                "uncertainty": float(top.uncertainty.mean()),
            }
            kinds = {"": top.labels.masked_fill(top.confidence < (min_confidence or 0), IGNORED)}
            if source is not None:
                earlier = self._labels(source, index)
                kinds = {"masks": top.labels, "source-masks": earlier}
                row["changed"] = float((earlier != top.labels).float().mean())
            rows.append(row)
            if folder is None:
                continue
            for kind, labels in kinds.items():
                write_mask(folder / kind / files[index], labels.byte().numpy(), len(model.classes))
            if uncertainty:
                write_uncertainty(folder / "uncertainty" / files[index], top.uncertainty.numpy())
        return DataFrame(rows).round(DECIMALS)

    def _maps(self, model: Model, index: int) -> TopClass:
        top = top_class_of_parts(self.full_logits(model, index), readout_of(model))
        return TopClass(*(column.view(self.cache.full_sizes[index]) for column in top))

    def masks_of_run(self, model: Model, rows: DataFrame, folder: Path) -> Masks:
        def maps(index: int) -> Maps:
            files = (folder / kind / rows["mask"].iloc[index] for kind in _RUN_MAPS)
            return Maps(*map(read_written_map, files))

        return Masks(rows["changed"].to_numpy(), maps, palette(len(model.classes)))

    @property
    def _truth(self) -> MaskCache:
        assert self.labels is not None
        return self.labels

    @property
    def labels_digest(self) -> str:
        return self._truth.digest

    def class_counts(self) -> np.ndarray:
        return self._truth.counts.astype(np.int64)

    def strata(self) -> Tensor:
        return torch.zeros(len(self.cache))

    def score(
        self, model: Model, readouts: Sequence[Readout] = (), indices: Sequence[int] | None = None
    ) -> list[Scorecard]:
        readouts = readouts or [readout_of(model)]
        cards = {readout: Scorecard(model.classes, with_iou=True) for readout in readouts}
        indices = range(len(self.cache)) if indices is None else indices
        for index in track(indices, "Scoring", len(indices)):
            remaining = torch.from_numpy(self._truth[index]).flatten().long()
            for logits in self.full_logits(model, index):
                labels, remaining = remaining[: len(logits)], remaining[len(logits) :]
                known = labels != IGNORED
                logits, labels = logits[known.to(logits.device)], labels[known]
                for readout, card in cards.items():
                    card.add(
                        readout.log_probabilities(logits).cpu(), logits.argmax(1).cpu(), labels
                    )
            for card in cards.values():
                card.end_frame()
        return [cards[readout] for readout in readouts]
