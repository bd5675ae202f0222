"""What run.json and training.json hold. It needs no torch."""

import json
import platform
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from fieldfit._core.options import TrainingOptions
from fieldfit._core.preprocessing import Preprocessing, stored_form
from fieldfit._core.sharing import shareable

if TYPE_CHECKING:
    from fieldfit._core.contracts import Schedule

RUN_FORMAT_VERSION = 1  # of run.json and the files beside it


@dataclass(frozen=True)
class RunSettings:
    """Every setting of a run, with the defaults filled in."""

    method: str
    method_settings: dict[str, Any]
    loaded_guides: list[str]  # the default one may be out of reach, on one machine only
    prior: dict[str, Any] | None
    training: dict[str, Any]
    calibrate: bool
    test_scales: Sequence[float]
    test_flip: bool
    preprocessing: Preprocessing
    student: str
    added_classes: Sequence[str]

    def to_json(self, flat: bool = False) -> dict[str, Any]:
        """`flat` lets a refusal to resume name the one value that changed."""
        nested = ("training", "method_settings", "preprocessing") if flat else ("training",)
        values = as_json(vars(self) | {"preprocessing": stored_form(self.preprocessing)})
        groups = [values.pop(name) for name in nested]
        return values | {name: value for group in groups for name, value in group.items()}


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    """`choices` is a log of what was decided from the images. `check` describes to-check.csv."""

    format_version: int = RUN_FORMAT_VERSION
    task: str
    about: dict[str, str]
    verdict: str
    reasons: list[str]
    warnings: list[str]
    calibrated: bool
    command: str
    settings: RunSettings
    choices: dict[str, Any]
    versions: dict[str, str]
    history: list[dict[str, Any]]
    skipped: list[dict[str, str]]
    check: dict[str, Any]
    labels: dict[str, Any] | None
    estimate: dict[str, Any] | None
    measured: dict[str, Any] | None
    next_steps: list[dict[str, Any]]

    def to_json(self) -> dict[str, Any]:
        values = vars(self) | {"settings": self.settings.to_json()}
        return {name: value for name, value in values.items() if (name, value) != ("labels", None)}


def training_settings(options: TrainingOptions, schedule: "Schedule") -> dict[str, Any]:
    """The options, with the values that were left to the method filled in."""
    names = ("epochs", "batch_size", "rate", "optimiser")
    return asdict(options) | {name: getattr(schedule, name) for name in names}


def versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("fieldfit", "torch", "timm", "pillow")}
    return libraries | {"python": platform.python_version()}


def as_json(values: Mapping[str, Any]) -> dict[str, Any]:
    """The values as they will read back from a file. No path among them keeps its folders."""
    return _shared(json.loads(json.dumps(values, default=str)))


def _shared(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: each if "classes" in name else _shared(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(_shared, value))
    return shareable(value) if isinstance(value, str) else value
