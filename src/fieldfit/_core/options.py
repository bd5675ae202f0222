"""The options of the commands, as checked records. Checking them needs no torch."""

import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fieldfit._core.errors import InputError, listed, suggestion
from fieldfit._core.files import PathLike
from fieldfit._core.foreign_models import refuse_adapter, refuse_foreign_file
from fieldfit._core.preprocessing import PreprocessingOptions

if TYPE_CHECKING:
    from fieldfit._core.contracts import Schedule

DESCRIPTION = "fieldfit.json"
_WEIGHTS_SUFFIXES = (".safetensors", ".pt", ".pth", ".ckpt", ".bin", ".tar", ".pkl")
_TRAINED = ("auto", "head", "last", "all")
SAME, GUIDE = "same", "guide"  # the students that are no architecture
USUAL_BUDGET, _MOST_ASKED = 50, 1000
_OPTIMISERS = ("mixed", "sgd", "adam")
# By default a large set gets fewer epochs, and so about as many steps as a small one.
_IMAGES_SEEN_BY_DEFAULT, _FEWEST_EPOCHS = 400_000, 4


@dataclass(frozen=True)
class ModelRequest:
    """`model` is a path, a hub name, a `Model` or a `torch.nn.Module`."""

    model: Any
    arch: str | None = None
    classes: PathLike | Sequence[str] | None = None
    head: str | None = None
    weights: str | None = None
    network: Any = None
    trust_pickle: bool = False
    channel_order: str | None = None
    options: PreprocessingOptions = field(default_factory=PreprocessingOptions)

    def __post_init__(self) -> None:
        if self.channel_order is not None:
            if (order := str(self.channel_order).lower()) not in ("rgb", "bgr"):
                raise InputError(f"--channel-order '{order}' is unknown. Give rgb or bgr.")
            object.__setattr__(self, "channel_order", order)
        object.__setattr__(self, "classes", file_or_names(self.classes))
        path = Path(self.model) if isinstance(self.model, str | os.PathLike) else None
        if path is not None and path.is_file():
            refuse_foreign_file(path)
            if self.arch is None and self.network is None and not self.trust_pickle:
                raise self.missing_arch()
            return
        if path is not None and path.is_dir():
            model_folder(path)
        elif path is not None and not self.names_hub_model:
            raise InputError(
                f"The model {self.model} does not exist. Give a model folder, a weights file, or "
                "a hub name such as timm/resnet18.a1_in1k."
            )
        if self.arch is not None:
            raise InputError(
                f"--arch is for a weights file, and {self.name} knows its own architecture. "
                "Leave it out."
            )
        if self.weights is not None:
            raise InputError(f"--weights is for a weights file, not {self.name}. Leave it out.")

    @property
    def name(self) -> str:
        """What messages call the model."""
        if isinstance(self.model, str | os.PathLike):
            return os.fspath(self.model)
        return f"this {type(self.model).__name__}"

    @property
    def names_hub_model(self) -> bool:
        """OWNER/NAME, where OWNER is no folder here and NAME is not that of a weights file."""
        return (
            isinstance(self.model, str)
            and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", self.model) is not None
            and not self.model.lower().endswith(_WEIGHTS_SUFFIXES)
            and not Path(self.model).parent.exists()
        )

    def missing_arch(self) -> InputError:
        folder = Path(self.model).parent
        if _describes_a_model(folder):
            return InputError(f"{self.name} is one file of a model. Give its folder, {folder}.")
        return InputError(
            f"{self.name} is a single file, which does not say what network it is for. Add --arch "
            "(such as resnet18) and --classes; for a whole pickled module, add --trust-pickle."
        )


def file_or_names(classes: PathLike | Sequence[str] | None) -> PathLike | Sequence[str] | None:
    """The value of `--classes`, where NAME,NAME has become a list."""
    if not isinstance(classes, str | os.PathLike) or os.path.isfile(classes):  # noqa: PTH113 - it may be no path
        return classes
    if isinstance(classes, str) and "," in classes:
        return [name.strip() for name in classes.split(",") if name.strip()]
    raise InputError(
        f"--classes {classes} is not a file. Give a text file with one class a line, or the names "
        "with commas between."
    )


def model_folder(path: Path) -> Path:
    """The folder that holds the model: `path` itself, or the one inside a run."""
    names = sorted(file.name for file in path.glob("*"))
    refuse_adapter(names, path)
    if (path / DESCRIPTION).exists():
        return path
    if (path / "run.json").exists():
        if not _describes_a_model(path / "model"):
            raise InputError(f"The run {path} has lost its model folder. Restore it from a copy.")
        return path / "model"
    if (path / ".partial").is_dir():
        raise InputError(
            f"{path} is a run that has not finished. Finish it: give its command again, with "
            "--resume."
        )
    files = [name for name in names if name.endswith(_WEIGHTS_SUFFIXES)]
    for name in () if files else names:
        refuse_foreign_file(path / name)
    if _describes_a_model(path):
        return path
    way_out = (
        f"Give one of its weights files ({listed(files, most=3)}), with --arch and --classes."
        if files
        else "Give a folder that fieldfit, timm, transformers or smp saved."
    )
    raise InputError(f"{path} is no model: it holds no {DESCRIPTION} or config.json. {way_out}")


def model_request(model: Any, keywords: Mapping[str, Any]) -> ModelRequest:
    """From the keywords of `load`."""
    given = dict(keywords)
    names = given.keys() & {each.name for each in fields(PreprocessingOptions)}
    options = PreprocessingOptions(**{name: given.pop(name) for name in names})
    return ModelRequest(model, options=options, **given)


def _describes_a_model(folder: Path) -> bool:
    return (folder / DESCRIPTION).exists() or (folder / "config.json").exists()


def _check_count(options: object, name: str, least: int) -> None:
    if (value := getattr(options, name)) is None:
        return
    if not (isinstance(value, Integral) and int(value) >= least):
        flag = name.replace("_", "-")
        raise InputError(f"--{flag} is {value!r}. Give a whole number of at least {least}.")
    object.__setattr__(options, name, int(value))  # NumPy's integers are no JSON


@dataclass(frozen=True)
class InferenceOptions:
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
class TrainingOptions:
    """None leaves a value to the method."""

    epochs: int | None = None
    batch_size: int | None = None
    rate: float | None = None
    optimiser: str | None = None
    freeze_backbone: bool = False
    seed: int = 0
    bfloat16: bool = False
    train: str | None = None

    def __post_init__(self) -> None:
        train = str(self.train or "auto").lower()
        train = "head" if self.freeze_backbone and train == "auto" else train
        if train not in _TRAINED:
            raise InputError(f"--train '{self.train}' is unknown. {suggestion(train, _TRAINED)}")
        if self.freeze_backbone and train != "head":
            raise InputError(f"--freeze-backbone is --train head, not {train}. Give only one.")
        object.__setattr__(self, "train", train)
        object.__setattr__(self, "freeze_backbone", train == "head")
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
                "out, as does --train head. Drop --bfloat16."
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


@dataclass(frozen=True)
class AdaptOptions:
    """`command` repeats the run."""

    method: str | Callable[..., Any] | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    prior: Any = None
    tolerance: float = 0.1
    source: Any = None
    labels: Sequence[Any] = ()
    calibrate: bool | None = None
    command: str = ""
    training: TrainingOptions = field(default_factory=TrainingOptions)
    inference: InferenceOptions = field(default_factory=InferenceOptions)
    only_classes: PathLike | Sequence[str] | None = None
    describe: Any = None
    student: str = SAME
    add_classes: PathLike | Sequence[str] | None = None
    interactive: bool = False
    ask: Callable[[str], Any] | None = None
    budget: int = USUAL_BUDGET

    @property
    def asks(self) -> bool:
        return self.interactive or self.ask is not None

    def __post_init__(self) -> None:
        _check_count(self, "budget", 1)
        if self.ask is not None and (self.interactive or not callable(self.ask)):
            raise InputError("ask must be a function of an image's path, and replaces interactive.")
        if self.budget > _MOST_ASKED:
            raise InputError(f"--budget is {self.budget:,}, and the limit is {_MOST_ASKED:,}.")
        if self.budget != USUAL_BUDGET and not self.asks:
            raise InputError(
                "--budget limits the questions of --interactive. Add that, or drop it."
            )
        if (word := self.student.strip().lower()) in (SAME, GUIDE):
            object.__setattr__(self, "student", word)


@dataclass(frozen=True)
class PredictOptions:
    """`inputs` are the user's files, which `out` must not replace."""

    out: PathLike | None
    scores: bool
    uncertainty_maps: bool
    overwrite: bool
    inputs: Sequence[Any]
    min_confidence: float | None = None
    thresholds: Mapping[str, float] = field(default_factory=dict)
    no_class: Sequence[float] = ()  # as the model's lessons have it

    def __post_init__(self) -> None:
        if self.thresholds and self.scores:
            raise InputError("--scores writes no labels for --threshold to decide. Drop one.")
        if self.min_confidence is None:
            return
        if not (isinstance(self.min_confidence, Real) and 0 <= self.min_confidence <= 1):
            raise InputError(
                f"--min-confidence is {self.min_confidence}. Give a number from 0 to 1, as 0.5."
            )
        if self.scores:
            raise InputError("--scores writes no labels for --min-confidence to empty. Drop one.")


@dataclass(frozen=True)
class WeightsFile:
    """A file that is opened like the model beside it, but for the `keywords` of `load`."""

    path: PathLike
    keywords: Mapping[str, Any]


@dataclass(frozen=True)
class EvaluateOptions:
    labels: Sequence[Any] = ()
    against: ModelRequest | WeightsFile | None = None
    precision: float | None = None
    certainty: float = 0.95
    report: PathLike | None = None
    recall: Mapping[str, float] = field(default_factory=dict)
    require: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, value in (("precision", self.precision), ("certainty", self.certainty)):
            if value is not None and not (isinstance(value, Real) and 0 < value < 1):
                raise InputError(f"--{name} is {value}. Give a number between 0 and 1, as 0.95.")

    @property
    def promises(self) -> bool:
        return bool(self.against or self.precision or self.recall or self.require)
