"""A classifier's decoded images or their frozen features, its outputs on them, and its tables."""

import copy
import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pandas import DataFrame
from torch import Tensor

from fieldfit._assess.confidence import top_class
from fieldfit._assess.metrics import Scorecard, score_rows
from fieldfit._assess.verdict import Predicted
from fieldfit._core.contracts import Batch, KnownLabels, Outputs, Stream
from fieldfit._data.cache import ImageCache
from fieldfit._data.streams import FeatureStream, ImageStream
from fieldfit._engine.inference import infer
from fieldfit._features.frozen import frozen_features
from fieldfit._models.model import Model, Readout, device_of, readout_of
from fieldfit._models.splitting import Split
from fieldfit._priors import Prior
from fieldfit._tables import write_table
from fieldfit._tasks.base import LABELS_FILE, BaseTask, Domain, LabelRequest
from fieldfit._tasks.classification.labelling import used_labels, write_labelling_page
from fieldfit._tasks.classification.predicting import label_table


@dataclass
class ImageDomain(Domain):
    """The stream starts at `split`. Before that point, it has passed through `model`."""

    task: BaseTask
    cache: ImageCache
    model: Model
    split: Split
    labels: Tensor | None = None

    @cached_property
    def stream(self) -> Stream:
        """Frozen features take long, so they are computed when they are first needed."""
        if self.split is Split.INPUT:
            return self.pixels(self.model)
        pixels, every = self.pixels(self.model), range(len(self.cache))
        features = frozen_features(self.model, self.task, pixels, every, "Computing features")
        return FeatureStream(features, device_of(self.model), self.labels)

    def pixels(self, model: Model) -> ImageStream:
        own = ImageStream(self.cache, self.model.preprocessing, device_of(model), self.labels)
        return own.as_seen_by(model.preprocessing)

    def inputs(self, model: Model) -> Stream:
        """Without a frozen front, they may be those of another network."""
        return self.pixels(model) if self.split is Split.INPUT else self.stream

    def infer(
        self, model: Model, title: str, indices: Sequence[int] | None = None
    ) -> Iterator[tuple[Batch, Outputs]]:
        model.network.eval()
        return infer(self.task, self.split.rest(model), self.inputs(model), title, indices)

    def outputs(self, model: Model, title: str = "Predicting") -> Outputs:
        parts = [outputs for _, outputs in self.infer(model, title)]
        features = [part.features.cpu() for part in parts if part.features is not None]
        return Outputs(torch.cat([part.logits.cpu() for part in parts]), torch.cat(features))

    def part(self, indices: Sequence[int]) -> "ImageDomain":
        return replace(self, cache=self.cache.part(indices))

    def labelled_stream(self, known: KnownLabels) -> Stream:
        stream: Any = copy.copy(self.stream)
        stream.labels = torch.zeros(len(self.cache), dtype=torch.long)
        stream.labels[known.indices] = known.labels
        return stream

    def store_labels(self, folder: Path, model: Model, known: KnownLabels) -> None:
        write_table(used_labels(known, self.cache, model.classes), folder / LABELS_FILE)

    def write_labelling_files(self, folder: Path, model: Model, asked: LabelRequest) -> None:
        write_labelling_page(folder / "label.html", model, asked)

    def run_table(self, before: Predicted, after: Predicted, folder: Path | None) -> DataFrame:
        top = top_class(after.outputs.logits, readout_of(after.model))
        table = label_table(after.model, self.cache.names, top)
        table["source_label"] = np.array(after.model.classes, object)[before.labels.numpy()]
        return table.iloc[self.cache.listing_order()].reset_index(drop=True)

    def check_prior(self, prior: Prior) -> None:
        prior.check(len(self.cache))

    @property
    def labels_digest(self) -> str:
        return hashlib.sha256(self.strata().numpy().tobytes()).hexdigest()

    def class_counts(self) -> np.ndarray:
        return self.strata().bincount(minlength=len(self.model.classes)).numpy()

    def strata(self) -> Tensor:
        assert self.labels is not None
        return self.labels

    def score(
        self, model: Model, readouts: Sequence[Readout] = (), indices: Sequence[int] | None = None
    ) -> list[Scorecard]:
        passes, truth = self.infer(model, "Scoring", indices), self.strata()
        rows = ((outputs.logits.cpu(), truth[batch.indices]) for batch, outputs in passes)
        return score_rows(rows, model, readouts)
