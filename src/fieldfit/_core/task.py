"""What the loop and the methods know of a task. `_tasks` implements it for images and pixels."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Protocol

if TYPE_CHECKING:
    from torch import Tensor

    from fieldfit._core.contracts import Batch, Outputs, Targets, TaskDefaults


CLASSIFICATION = "classification"
SEGMENTATION = "segmentation"
IGNORED = 255  # in masks, which therefore hold at most 255 classes

Forward = Callable[["Tensor"], "Outputs"]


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
    defaults: ClassVar[TaskDefaults]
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
