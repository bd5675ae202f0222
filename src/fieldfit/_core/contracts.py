"""What a method is made of, and what flows through the loop.

A method is a `Recipe`: who labels, which terms are summed, what trains, and for how long. A row of
a tensor is one sample: an image, or a pixel.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Protocol, get_args

from torch import Tensor, nn

from fieldfit._core.errors import InputError, listed, suggestion
from fieldfit._core.prior import Prior

if TYPE_CHECKING:
    from numpy import ndarray

Part = Literal["backbone", "neck", "head"]
View = Literal["target", "strong", "source", "labelled"]
Optimiser = Literal["mixed", "sgd", "adam"]
Statistics = Literal["batch", "fresh", "blended", "source"]
EnergyForm = Literal["bounded", "paper"]
TARGET_VIEWS = ("target", "strong")  # they take pseudo-labels, and all others true labels


class Outputs(NamedTuple):
    """A network's logits, and the features that its head read. Pixels have no features."""

    logits: Tensor
    features: Tensor | None = None


@dataclass(frozen=True)
class Targets:
    """Labels for rows: class indices, or one distribution a row. A weight of 0 is no label."""

    labels: Tensor
    weights: Tensor | None = None

    def to(self, like: Tensor) -> "Targets":
        weights = None if self.weights is None else self.weights.to(like.device)
        return Targets(self.labels.to(like.device), weights)


class Masks(Protocol):
    def __getitem__(self, index: int, /) -> "ndarray":
        """A frame's classes as H × W bytes, with 255 where it has no label."""


class KnownLabels(NamedTuple):
    """The user's labels of some target images, by index.

    The `ood` (out-of-distribution) images show none of the classes. The `skipped` ones were listed
    without a label. Frames have `masks` in place of `labels`, some corrected from `drafts`.
    """

    indices: Tensor
    labels: Tensor
    ood: Tensor
    skipped: Tensor
    masks: Masks | None = None
    drafts: "Mapping[int, ndarray] | None" = None


@dataclass(frozen=True)
class Batch:
    """Some target images, by index, and the network's inputs by view.

    The views are `target` (augmented as the model was trained), `strong` (the same with its
    colours and detail disturbed), `source` (labelled images from training) and `labelled` (target
    images that the user labelled).
    """

    indices: Tensor
    views: Mapping[str, Tensor] = field(default_factory=dict)
    # Pixels only: the rows' (height, width), and each crop's affine map into its frame.
    grid: tuple[int, int] | None = None
    windows: Tensor | None = None


@dataclass(frozen=True)
class Step:
    """What a term sees: rows of outputs and of targets, by view."""

    outputs: Mapping[str, Outputs]
    targets: Mapping[str, Targets]


class Embedding(Protocol):
    def __call__(self, indices: Sequence[int], images: "Stream | None" = None, /) -> Tensor:
        """A pretrained model's features of the target's images, or of other `images`."""


Forward = Callable[[Tensor], Outputs]


class Draw(NamedTuple):
    """Augmented inputs. Only a labelled stream fills in `truth`."""

    inputs: Tensor
    windows: Tensor | None = None
    truth: Targets | None = None


class Stream(Protocol):
    """Images, or their frozen features, by index."""

    def __len__(self) -> int: ...

    def plain(self, indices: Tensor) -> Tensor:
        """Inputs as the model sees them in use."""

    def draw(self, indices: Tensor, centres: Tensor | None = None) -> Draw:
        """Inputs for training. Crops of frames gather round `centres`, where those are finite."""

    def disturb(self, inputs: Tensor) -> Tensor:
        """The strong view of drawn inputs. It moves nothing, so their labels still fit."""


class Bank(Protocol):
    """Keeps a vector for every sample of the target, and hands back those of any batch."""

    def write(self, batch: Batch, rows: Tensor) -> None: ...

    def read(self, batch: Batch) -> Tensor: ...


class Task(Protocol):
    """Turns a network's outputs into rows, one for each sample: an image, or a pixel."""

    name: ClassVar[str]
    defaults: ClassVar["TaskDefaults"]
    batch_size: int  # the images in one step of inference

    def check_supports(self, option: str) -> None:
        """Raise `InputError` if only another task has this option."""

    def infer(
        self, forward: Forward, stream: Stream, indices: Sequence[int]
    ) -> Iterator[tuple[Batch, Outputs]]:
        """Rows for the images at `indices`, without augmentation."""

    def grid(self, inputs: Tensor) -> tuple[int, int] | None:
        """The shape of the rows of one training input."""

    def rows(self, outputs: Outputs, inputs: Tensor) -> Outputs:
        """Rows for one view of a training batch."""

    def new_bank(self) -> Bank: ...

    def spatial_prior(self, source: Stream | None, classes: int) -> Callable[[Batch], Tensor]:
        """For each row of a batch, how much likelier each class is at its place, as a logarithm."""


class Labeller:
    """Makes pseudo-labels: it sees the outputs on all target images, then labels any batch.

    A subclass implements `watch`, `settle` and `targets`. Their results are computed again in each
    round, so `state_dict` needs only what lasts longer. A labeller that saves its labels there
    too sets `stores_labels`, and a run can then resume within a round.
    """

    stores_labels = False
    _watches = True  # or else it makes its labels in `start`, and no pass is spent on it

    def _images(self, epoch: int) -> Tensor | None:
        """The indices to draw from in an epoch that now begins, or None for all."""
        return None

    def start(self, learner: nn.Module, source: Stream | None) -> None:
        """Called once, before the first round and before any state is loaded.

        `source` holds the labelled source images, if the run has any.
        """

    def judge(self, learner: nn.Module) -> nn.Module:
        """The network whose outputs are watched, and whose weights the run ends with."""
        return learner

    def _watched(self, learner: nn.Module) -> nn.Module:
        return self.judge(learner)

    def watch(self, batch: Batch, outputs: Outputs) -> None:
        """See the rows of some images. Every image comes once a round, in index order."""
        raise NotImplementedError

    def settle(self, round_index: int) -> None:
        """All images have passed: fix the labels for this round."""
        raise NotImplementedError

    def targets(self, batch: Batch) -> Targets:
        raise NotImplementedError

    def centres(self, indices: Tensor) -> Tensor | None:
        """For frames, the (x, y) in -1..1 that each crop should hold; NaN leaves it to chance."""
        return None

    def after_step(self, learner: nn.Module) -> None:
        """Called after each update of the weights."""

    def choices(self) -> dict[str, Any]:
        """What it decided from the images, as plain values for run.json.

        `prior_used` is also read: it says whether the prior was applied.
        """
        return {}

    def state_dict(self) -> dict[str, Any]:
        """Tensors and plain values to keep for a resumed run."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take back what `state_dict` gave."""


@dataclass(frozen=True)
class Term:
    """A named, weighted loss on one batch, and the views that it reads."""

    name: str
    weight: float
    loss: Callable[[Step], Tensor]
    views: Sequence[str] = ("target",)


def inverse_decay(progress: float) -> float:
    """The schedule of the SHOT family."""
    return float((1 + 10 * progress) ** -0.75)


def cosine_decay(progress: float) -> float:
    """After a warm-up over the first tenth (Loshchilov and Hutter, 2017)."""
    return min(1, 0.1 + 9 * progress) * (1 + math.cos(math.pi * progress)) / 2


def polynomial_decay(progress: float) -> float:
    """DeepLab's schedule, after a short warm-up for Adam."""
    return float(min(1, 0.1 + progress / 0.03) * (1 - progress) ** 0.9)


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """`rate` is that of the neck and the head; the backbone takes a tenth of it.

    `sgd` is the papers' optimiser. With `adam` a rate is a share of each tensor's own size.
    `mixed` gives the backbone `adam` and the rest `sgd`.
    """

    epochs: int = 15
    epochs_per_round: int = 1
    batch_size: int = 64
    rate: float = 1e-2
    optimiser: Optimiser = "mixed"
    decay: Callable[[float], float] = inverse_decay


@dataclass(frozen=True)
class Recipe:
    """Everything that the loop needs to know of a method.

    `statistics` says what BatchNorm divides by: each `batch`'s own, `fresh` ones measured once
    on the target, the `source` model's, or those two `blended` by the size of the shift. `gamma`
    is that of the adapted model's read-out. A `guarded` run returns its source model where
    adapting seems harmful. With `matches_colours`, source images take on the target's colours. With
    `remembers`, the labeller sees the outputs of the last training pass, which saves a pass.
    """

    labeller: Labeller | None
    terms: Sequence[Term]
    _: KW_ONLY
    trains: Sequence[Part] = ("backbone", "neck")
    schedule: Schedule = field(default_factory=Schedule)
    statistics: Statistics = "batch"
    gamma: float = 0.0
    guarded: bool = False
    matches_colours: bool = False
    remembers: bool = False

    def __post_init__(self) -> None:
        for name, values, kind in (
            ("trains", self.trains, Part),
            ("views", self.views, View),
            ("statistics", [self.statistics], Statistics),
            ("optimiser", [self.schedule.optimiser], Optimiser),
        ):
            for value in values:
                if value not in get_args(kind):
                    hint = suggestion(value, get_args(kind))
                    raise InputError(f"the recipe has '{value}' as {name}. {hint}")
        names = [term.name for term in self.terms]
        if len(set(names)) < len(names):
            raise InputError(f"the recipe's terms are {listed(names)}. Give each its own name.")

    @property
    def views(self) -> list[str]:
        return sorted({view for term in self.terms for view in term.views})


@dataclass(frozen=True, kw_only=True)
class TaskDefaults:
    """The values that methods leave to the task."""

    supervised: Schedule
    label_smoothing: float
    fine_tuning: Schedule  # on a few labels alone
    # CBST and CRST, which train on the source too.
    self_training: Schedule
    self_training_statistics: Statistics
    matches_colours: bool
    labels_drift: bool  # under further rounds than the papers' three
    energy: EnergyForm
    # The averaged teacher, which has no source.
    teacher_batch_size: int
    teacher_statistics: Statistics


@dataclass(frozen=True)
class Setup:
    """What a method is told before it writes its recipe.

    `digit_network` marks `lenet` and `dtn`, and `frozen` a run on a frozen backbone.
    `embedding` loads a pretrained model by name, to describe the target's images later.
    """

    task: Task
    classes: Sequence[str]
    prior: Prior | None = None
    digit_network: bool = False
    frozen: bool = False
    embedding: Callable[[str], Embedding] | None = None


# A method takes a `Setup`, and its settings as keywords.
Method = Callable[..., Recipe]
