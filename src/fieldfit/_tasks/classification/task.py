"""The classification task: its defaults, its rows, and how it reads images."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from pandas import DataFrame
from PIL import Image
from torch import Tensor

from fieldfit._assess.intervals import paired_difference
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
)
from fieldfit._core.errors import InputError
from fieldfit._core.options import InferenceOptions, PredictOptions, TrainingOptions
from fieldfit._core.task import CLASSIFICATION
from fieldfit._data.cache import ArrayStore, read_images
from fieldfit._data.listing import Listing
from fieldfit._data.scenes import find_scenes, thumbnail
from fieldfit._methods.student import student_schedule
from fieldfit._models.model import Model, readout_of
from fieldfit._models.splitting import LABEL_SMOOTHING, Split
from fieldfit._tables.class_names import match_class
from fieldfit._tables.labels import NO_CLASS
from fieldfit._tasks.base import BaseTask, Cost, Sheet
from fieldfit._tasks.classification.domain import ImageDomain
from fieldfit._tasks.classification.labelling import GivenClasses
from fieldfit._tasks.classification.labels import (
    LabelledImages,
    list_labelled,
    some_of_each,
    with_a_class,
)
from fieldfit._tasks.classification.predicting import measured, predict_images, streamed_outputs
from fieldfit._tasks.classification.sheet import IMAGES, read_sample, write_sample
from fieldfit._tasks.segmentation.layouts import holds_masks
from fieldfit._teacher.graph import most_fitted

GUIDED_IMAGES = 8000  # the most that a guide sees. The adapted model labels the others.


@dataclass
class Classification(BaseTask):
    batch_size: int = 64

    name = CLASSIFICATION
    unit = "image"
    metric = ("accuracy", "accuracy")
    default_arch = "resnet18.a1_in1k"
    source_free_methods = "auto, es, eks, shot or kshot"
    smallest_batch = 8
    guide_sees_patches = False
    unsupported: ClassVar[Mapping[str, str]] = {
        option: f"{option} serves segmentation only. Drop it."
        for option in ("--uncertainty-maps", "spatial_prior")
    }
    defaults = TaskDefaults(
        supervised=Schedule(epochs=30),
        label_smoothing=LABEL_SMOOTHING,
        fine_tuning=Schedule(),
        self_training=Schedule(epochs_per_round=2),
        self_training_statistics="batch",
        matches_colours=False,
        labels_drift=False,
        teacher_batch_size=64,
        teacher_statistics="fresh",
        energy="paper",
    )

    @classmethod
    def for_model(cls, model: Model, options: InferenceOptions) -> Self:
        if options.test_flip or tuple(options.test_scales) != (1.0,):
            raise InputError("--test-flip and --test-scales serve segmentation only. Drop them.")
        return cls(options.batch_size or 64)

    def infer(
        self, forward: Forward, stream: Stream, indices: Sequence[int]
    ) -> Iterator[tuple[Batch, Outputs]]:
        for chunk in torch.as_tensor(indices).split(self.batch_size):
            yield Batch(chunk), forward(stream.plain(chunk))

    def grid(self, inputs: Tensor) -> None:
        return None

    def rows(self, outputs: Outputs, inputs: Tensor) -> Outputs:
        return outputs

    def new_bank(self) -> "ImageBank":
        return ImageBank()

    def most_guided(self, images: int, classes: int) -> int:
        return min(images, max(GUIDED_IMAGES, most_fitted(classes)))

    def student(
        self, recipe: Recipe, setup: Setup, options: TrainingOptions, images: int, labelled: bool
    ) -> Recipe:
        return replace(recipe, schedule=student_schedule(setup, str(options.train)))

    def list_labelled(
        self, images: Any, classes: Sequence[str], part: str, per_class: int | None = None
    ) -> LabelledImages:
        if holds_masks(images):
            raise InputError(
                f"{images} holds frames with masks, but the model is a classifier. Give one folder "
                "of images for each class."
            )
        labelled = list_labelled(images, classes)
        labelled = with_a_class(labelled) if part == "train" else labelled
        return labelled if per_class is None else some_of_each(labelled, per_class)

    def find_labels(
        self, given: Sequence[Any], images: Listing, model: Model, all_classes: Sequence[str]
    ) -> GivenClasses:
        return GivenClasses(given, images, model.classes)

    def read(self, model: Model, listing: Listing, split: Split = Split.INPUT) -> ImageDomain:
        return ImageDomain(self, read_images(listing, model.preprocessing), model, split)

    def read_labelled(
        self, model: Model, labelled: LabelledImages, split: Split = Split.INPUT
    ) -> ImageDomain:
        domain = self.read(model, labelled.listing, split)
        return replace(domain, labels=torch.from_numpy(labelled.labels[domain.cache.places]))

    def predict(self, model: Model, listing: Listing, options: PredictOptions) -> DataFrame:
        return predict_images(model, listing, self.batch_size, options)

    def evaluate(
        self, model: Model, labelled: LabelledImages, watched: Sequence[int] = ()
    ) -> Scorecard:
        card, thumbnails, readout = Scorecard(model.classes, False, watched), [], readout_of(model)
        for batch, (logits, _) in streamed_outputs(
            model, labelled.listing, self.batch_size, "Scoring"
        ):
            places = [image.place for image in batch]
            truth = torch.from_numpy(labelled.labels[places])
            weights = (
                None if labelled.weights is None else torch.from_numpy(labelled.weights[places])
            )
            card.add(readout.log_probabilities(logits), logits.argmax(1), truth, weights)
            card.places += places
            thumbnails.append(np.stack([thumbnail(image.pixels) for image in batch]))
        card.scenes = find_scenes(np.concatenate(thumbnails))
        return card

    def write_sheet(
        self,
        folder: Path,
        model: Model,
        images: Listing,
        count: int | None,
        chances: Mapping[str, float] | None,
        taught: Callable[[int], bool],
    ) -> DataFrame:
        return write_sample(folder, model, images, count or IMAGES, taught, chances)

    def read_sheet(
        self, labels: Sequence[Any], images: Listing, model: Model, taught: Callable[[int], bool]
    ) -> Sheet:
        return read_sample(labels, images, model.classes)

    def difference(self, card: Scorecard, other: Model, labelled: LabelledImages) -> dict[str, Any]:
        """Classes are matched by name. An image that the other model cannot read is its error."""
        listing, (_, predicted, truth) = labelled.listing, card.by_image()
        names, labels = self.by_image(other, listing, lambda rows: rows.argmax(1)[:, None].float())
        as_own = [match_class(name, card.classes) for name in other.classes]
        said = {name: as_own[int(label)] for name, label in zip(names, labels, strict=True)}
        theirs = np.array([said.get(listing.names[place]) for place in card.places]) == truth
        known = truth != NO_CLASS
        return paired_difference((predicted == truth)[known], theirs[known], card.design[known])

    def by_image(
        self, model: Model, listing: Listing, measure: Callable[[Tensor], Tensor]
    ) -> tuple[list[str], Tensor]:
        return measured(model, listing, self.batch_size, lambda outputs: measure(outputs.logits))

    def deployed_logits(self, model: Model, forward: Forward, images: Tensor) -> Tensor:
        return forward(images).logits

    def cost(self, model: Model, sample: Image.Image | None, images: int) -> Cost:
        return Cost(model.preprocessing.size, model.preprocessing.size, other_passes=3.3)


class ImageBank:
    def __init__(self) -> None:
        self._store = ArrayStore(np.float32)

    def write(self, batch: Batch, rows: Tensor) -> None:
        for index, row in zip(batch.indices.tolist(), rows.cpu().numpy(), strict=True):
            self._store[index] = row

    def read(self, batch: Batch) -> Tensor:
        return torch.from_numpy(np.stack([self._store[index] for index in batch.indices.tolist()]))
