"""Options that several commands share. Checking them needs no torch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import TYPE_CHECKING, Any

from fieldfit._core.errors import InputError, suggestion

if TYPE_CHECKING:
    from fieldfit._core.recipe import Schedule

_OPTIMISERS = ("mixed", "sgd", "adam")
# By default a large set gets fewer epochs, and so about as many steps as a small one.
_IMAGES_SEEN_BY_DEFAULT, _FEWEST_EPOCHS = 400_000, 4


def _check_count(options: object, name: str, least: int) -> None:
    if (value := getattr(options, name)) is None:
        return
    if not (isinstance(value, Integral) and int(value) >= least):
        flag = name.replace("_", "-")
        raise InputError(f"--{flag} is {value}. Give a whole number of at least {least}.")
    object.__setattr__(options, name, int(value))  # NumPy's integers are no JSON


@dataclass(frozen=True)
class Running:
    """How images go through a model. `test_scales` and `test_flip` serve segmentation."""

    device: str = "auto"
    batch_size: int | None = None
    test_scales: Sequence[float] = (1.0,)
    test_flip: bool = False

    def __post_init__(self) -> None:
        _check_count(self, "batch_size", 1)
        if not self.test_scales or not all(0.25 <= scale <= 2 for scale in self.test_scales):
            raise InputError(f"--test-scales is {self.test_scales}. Give numbers from 0.25 to 2.")


@dataclass(frozen=True)
class Training:
    """None leaves a value to the method."""

    epochs: int | None = None
    batch_size: int | None = None
    rate: float | None = None
    optimiser: str | None = None
    freeze_backbone: bool = False
    seed: int = 0
    bfloat16: bool = False

    def __post_init__(self) -> None:
        _check_count(self, "epochs", 1)
        _check_count(self, "batch_size", 1)
        _check_count(self, "seed", 0)
        if self.rate is not None and not 0 < self.rate < math.inf:
            raise InputError(f"--rate is {self.rate}. Give a number above 0, such as 0.01.")
        if self.optimiser not in (None, *_OPTIMISERS):
            hint = suggestion(str(self.optimiser), _OPTIMISERS)
            raise InputError(f"--optimiser '{self.optimiser}' is unknown. {hint}")
        if self.bfloat16 and self.freeze_backbone:
            raise InputError(
                "--bfloat16 speeds up the backbone's training, and --freeze-backbone leaves that "
                "out. Drop --bfloat16."
            )

    def applied_to(self, schedule: "Schedule", images: int) -> "Schedule":
        if not schedule.epochs:
            return schedule
        enough = max(_FEWEST_EPOCHS, math.ceil(_IMAGES_SEEN_BY_DEFAULT / images))
        changes: dict[str, Any] = {"epochs": min(schedule.epochs, enough)}
        for name in ("epochs", "batch_size", "rate", "optimiser"):
            if getattr(self, name) is not None:
                changes[name] = getattr(self, name)
        return replace(schedule, **changes)

    def resolved(self, schedule: "Schedule") -> dict[str, Any]:
        names = ("epochs", "batch_size", "rate", "optimiser")
        chosen = {name: getattr(schedule, name) for name in names}
        return chosen | {n: getattr(self, n) for n in ("freeze_backbone", "seed", "bfloat16")}
