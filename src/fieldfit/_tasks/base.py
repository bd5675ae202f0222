"""What the commands ask of a task. They never ask for its name."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
from pandas import DataFrame
from PIL import Image
from torch import Tensor

from fieldfit._assess.metrics import Scorecard
from fieldfit._assess.verdict import Predicted
from fieldfit._core.contracts import (
    Batch,
    Forward,
    KnownLabels,
    Outputs,
    Recipe,
    Setup,
    Stream,
    Task,
)
from fieldfit._core.errors import InputError
from fieldfit._core.options import InferenceOptions, PredictOptions, TrainingOptions
from fieldfit._data.cache import ImageCache
from fieldfit._data.listing import Listing
from fieldfit._models.model import Model, Readout
from fieldfit._models.networks.building import task_of
from fieldfit._models.splitting import Split
from fieldfit._priors import Prior
from fieldfit._web.facts import Masks

LABELS_FILE, SHEET_FILE = "labels.csv", "sample.csv"
DECIMALS = 6  # of the numbers in a table


class LabelledSet(Protocol):
    """Images and their true labels, listed but not yet read."""

    task: ClassVar[str]

    @property
    def listing(self) -> Listing: ...

    @property
    def has_a_class(self) -> bool: ...

    def class_names(self) -> tuple[str, ...]: ...

    def part(self, places: Sequence[int]) -> "LabelledSet": ...

    def only(self, kept: Sequence[str], classes: Sequence[str]) -> "LabelledSet":
        """For a model that was cut from `classes` to `kept`. The other labels are dropped."""


class GivenLabels(Protocol):
    """The value of `--labels`, matched with the images but not yet with their cache."""

    @property
    def places(self) -> Container[int]:
        """Those of the labelled images in the listing."""

    def known(self, cache: ImageCache) -> KnownLabels: ...


class Sheet(NamedTuple):
    """Labels that are not `random` say nothing of the site. `skipped` rows had no answer."""

    images: LabelledSet
    random: bool
    skipped: int


class LabelRequest(NamedTuple):
    """The paths that a run asks labels for, and what helps a person to tell the classes."""

    images: Listing
    to_label: Sequence[str]
    to_check: Sequence[str]
    descriptions: Mapping[str, str]
    examples: Iterable[tuple[int, np.ndarray]]


class Cost(NamedTuple):
    """For a time estimate: the sizes that a network predicts and trains on, and other passes."""

    image: tuple[int, int]
    crop: tuple[int, int]
    other_passes: float


class BaseTask(Task, Protocol):
    """Adds to the loop's `Task` what the commands need."""

    unit: ClassVar[str]  # what one row is
    metric: ClassVar[tuple[str, str]]  # the main score's key, and its name for users
    default_arch: ClassVar[str]
    source_free_methods: ClassVar[str]  # for messages
    unsupported: ClassVar[Mapping[str, str]]  # each option of the other task, and the refusal
    smallest_batch: ClassVar[int]  # on which BatchNorm trains well
    guide_sees_patches: ClassVar[bool]

    @classmethod
    def for_model(cls, model: Model, options: InferenceOptions) -> Self: ...

    @classmethod
    def serves(cls, arch: str) -> bool:
        return task_of(arch) == cls.name

    def check_supports(self, option: str) -> None:
        if option in self.unsupported:
            raise InputError(self.unsupported[option])

    def spatial_prior(self, source: Stream | None, classes: int) -> Callable[[Batch], Tensor]:
        raise InputError(self.unsupported["spatial_prior"])

    def most_guided(self, images: int, classes: int) -> int:
        """How many of the images `auto` learns from, where it has a guide."""
        return images

    def student(
        self, recipe: Recipe, setup: Setup, options: TrainingOptions, images: int, labelled: bool
    ) -> Recipe:
        """The recipe of `auto`, made fit for this run."""

    def list_labelled(
        self, images: Any, classes: Sequence[str], part: str, per_class: int | None = None
    ) -> LabelledSet:
        """`part` is the split to take of a published set. `per_class` asks for a few examples."""

    def find_labels(
        self, given: Sequence[Any], images: Listing, model: Model, all_classes: Sequence[str]
    ) -> GivenLabels:
        """`all_classes` are those that the model had before any were cut."""

    def read(self, model: Model, listing: Listing, split: Split = Split.INPUT) -> "Domain":
        """Decode unlabelled images for `model`."""

    def read_labelled(self, model: Model, labelled: Any, split: Split = Split.INPUT) -> "Domain":
        """Decode one of this task's labelled sets."""

    def predict(self, model: Model, listing: Listing, options: PredictOptions) -> DataFrame:
        """The table of `predict`, with its files written."""

    def evaluate(self, model: Model, labelled: Any, watched: Sequence[int] = ()) -> Scorecard:
        """Like `predict`, it keeps no copy of the images."""

    def write_sheet(
        self,
        folder: Path,
        model: Model,
        images: Listing,
        count: int | None,
        chances: Mapping[str, float] | None,
        taught: Callable[[int], bool],
    ) -> DataFrame:
        """The work of `sample`. `taught` says of a place whether its label has taught the model."""

    def read_sheet(
        self, labels: Sequence[Any], images: Listing, model: Model, taught: Callable[[int], bool]
    ) -> Sheet: ...

    def difference(self, card: Scorecard, other: Model, labelled: Any) -> dict[str, Any]:
        """The lead over the `other` model, on the set that the `card` has scored."""

    def by_image(
        self, model: Model, listing: Listing, measure: Callable[[Tensor], Tensor]
    ) -> tuple[list[str], Tensor]:
        """Each image's name, and `measure` of its logits, or the mean of that over its pixels."""

    def deployed_logits(self, model: Model, forward: Forward, images: Tensor) -> Tensor:
        """The logits of an exported model."""

    def cost(self, model: Model, sample: Image.Image | None, images: int) -> Cost: ...


class Domain(Protocol):
    """Decoded images of one domain. Only a set that was read as labelled has true labels."""

    task: BaseTask
    cache: ImageCache

    @property
    def stream(self) -> Stream: ...

    def pixels(self, model: Model) -> Stream:
        """The images as `model` takes them, wherever `stream` starts."""

    def outputs(self, model: Model, title: str = "Predicting") -> Outputs:
        """The rows of all images, or those of a sample of pixels."""

    def part(self, indices: Sequence[int]) -> "Domain":
        """Some of a target's images."""

    def run_table(self, before: Predicted, after: Predicted, folder: Path | None) -> DataFrame:
        """The content of a run's predictions.csv. Its other files go into `folder`."""

    def labelled_stream(self, known: KnownLabels) -> Stream: ...

    def store_labels(self, folder: Path, model: Model, known: KnownLabels) -> None:
        """Keep a copy of the labels in a run's folder, if they may have no other."""
        return

    def write_labelling_files(self, folder: Path, model: Model, asked: LabelRequest) -> None:
        """Add to a run's folder what helps a person to label."""

    def check_prior(self, prior: Prior) -> None:
        """Raise `InputError` if the samples are too few to meet the prior."""
        return

    def masks_of_run(self, model: Model, rows: DataFrame, folder: Path) -> Masks | None:
        """For the report. `rows` is the run's table, in the order of the cache."""
        return None

    # With true labels.

    @property
    def labels_digest(self) -> str: ...

    def class_counts(self) -> np.ndarray: ...

    def strata(self) -> Tensor:
        """For each image, the group that a validation split must take its share of."""

    def score(
        self, model: Model, readouts: Sequence[Readout] = (), indices: Sequence[int] | None = None
    ) -> list[Scorecard]:
        """A scorecard for each read-out, from one pass. By default, for the model's own."""
