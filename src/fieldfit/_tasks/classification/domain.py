"""A classifier's decoded images or their frozen features, its outputs on them, and its tables."""

import copy
import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pandas import DataFrame
from torch import Tensor

from fieldfit._assess.confidence import top_class_of_parts
from fieldfit._assess.metrics import Scorecard, score_rows
from fieldfit._assess.verdict import Assessment, Comparison, Predicted
from fieldfit._core.contracts import Batch, KnownLabels, Outputs
from fieldfit._core.errors import InputError
from fieldfit._core.files import check_output_file
from fieldfit._core.options import PredictOptions
from fieldfit._core.task import Stream
from fieldfit._data.cache import ImageCache
from fieldfit._data.streams import FeatureStream, ImageStream
from fieldfit._engine.inference import infer
from fieldfit._features.frozen import frozen_features
from fieldfit._methods.auto.constants import BLOCK
from fieldfit._methods.auto.strangers import Strangers, Told
from fieldfit._models.model import Model, Readout, device_of, readout_of
from fieldfit._models.splitting import Split, separate_backbone
from fieldfit._priors import Prior
from fieldfit._tables import check_replaceable_table, write_table
from fieldfit._tasks.base import DECIMALS, BaseTask, Domain
from fieldfit._tasks.classification.choosing import images_to_label
from fieldfit._tasks.classification.evidence import assess_classifier
from fieldfit._tasks.classification.label_evidence import assess_with_labels
from fieldfit._tasks.classification.unknown import strangers_of

_COLUMNS = ("label", "confidence", "uncertainty")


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
            return self._pixels()
        features = self._features(range(len(self.cache)), "Computing features")
        return FeatureStream(features, device_of(self.model), self.labels)

    def _pixels(self) -> ImageStream:
        return ImageStream(self.cache, self.model.preprocessing, device_of(self.model), self.labels)

    def _features(self, indices: Sequence[int], title: str) -> Tensor:
        return frozen_features(self.model, self.task, self._pixels(), indices, title)

    def infer(
        self, model: Model, title: str, indices: Sequence[int] | None = None
    ) -> Iterator[tuple[Batch, Outputs]]:
        model.network.eval()
        return infer(self.task, self.split.rest(model), self.stream, title, indices)

    def outputs(self, model: Model, title: str = "Predicting") -> Outputs:
        parts = [outputs for _, outputs in self.infer(model, title)]
        features = [part.features.cpu() for part in parts if part.features is not None]
        return Outputs(torch.cat([part.logits.cpu() for part in parts]), torch.cat(features))

    def by_image(self, model: Model, measure: Callable[[Tensor], Tensor]) -> Tensor:
        return torch.cat([measure(o.logits.cpu()) for _, o in self.infer(model, "Predicting")])

    def assess(self, run: Comparison) -> Assessment:
        """Nearest neighbours are found in the source backbone, which adaptation has not shaped."""
        sample = range(min(len(self.cache), BLOCK))  # the images' order is random
        features = run.before.features
        if self.split is not Split.INPUT:
            features = self.stream.plain(torch.tensor(sample)).cpu()
        elif separate_backbone(self.model) is not None:
            features = self._features(sample, "Assessing")
        found = assess_classifier(run, features[: len(sample)])
        if run.known is None or not len(run.known.indices):
            return found
        return assess_with_labels(run, run.known, found)

    def strangers(self, run: Comparison) -> Strangers:
        return strangers_of(run, Told(self.cache.blank, run.known))

    def to_label(self, run: Comparison, groups: Sequence[Sequence[int]]) -> list[int]:
        return images_to_label(run, groups)

    def labelled_stream(self, known: KnownLabels) -> Stream:
        stream: Any = copy.copy(self.stream)
        stream.labels = torch.zeros(len(self.cache), dtype=torch.long)
        stream.labels[known.indices] = known.labels
        return stream

    def run_table(self, before: Predicted, after: Predicted, folder: Path | None) -> DataFrame:
        return _label_table(after.model, self.cache, [after.outputs.logits], before.labels)

    def write_predictions(self, model: Model, options: PredictOptions) -> DataFrame:
        logits = (outputs.logits for _, outputs in self.infer(model, "Predicting"))
        table = (_score_table if options.scores else _label_table)(model, self.cache, logits)
        if options.min_confidence is not None:
            table.loc[table["confidence"] < options.min_confidence, "label"] = ""
        if options.out is not None:
            write_table(table, Path(options.out))
        return table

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
        return score_rows(rows, model, readouts, with_iou=False)


def check_table_destination(model: Model, options: PredictOptions) -> None:
    if options.out is not None:
        check_output_file(out := Path(options.out), options.overwrite, options.inputs)
        if out.suffix.lower() != ".csv":
            raise InputError(f"--out {out} must end in .csv, since a classifier gives a table.")
        check_replaceable_table(out, model.classes if options.scores else _COLUMNS)


def _label_table(
    model: Model, cache: ImageCache, logits: Iterable[Tensor], source_labels: Tensor | None = None
) -> DataFrame:
    top, classes = top_class_of_parts(logits, readout_of(model)), np.array(model.classes, object)
    table = DataFrame(
        {
            "path": cache.names,
            "label": classes[top.labels.numpy()],
            "confidence": top.confidence.double().numpy(),
            "uncertainty": top.uncertainty.double().numpy(),
        }
    )
    if source_labels is not None:
        table["source_label"] = classes[source_labels.numpy()]
    return table.iloc[cache.listing_order()].reset_index(drop=True).round(DECIMALS)


def _score_table(model: Model, cache: ImageCache, logits: Iterable[Tensor]) -> DataFrame:
    rows = torch.cat([readout_of(model).log_probabilities(part.cpu()).exp() for part in logits])
    table = DataFrame(rows.double().numpy().round(DECIMALS), columns=list(model.classes))
    table.insert(0, "path", cache.names, allow_duplicates=True)
    return table.iloc[cache.listing_order()].reset_index(drop=True)
