"""What the user said about a model. Checking it needs no torch, so a typo is answered at once."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fieldfit._core.errors import InputError, listed
from fieldfit._core.files import PathLike
from fieldfit._core.preprocessing import PreprocessingOptions

DESCRIPTION = "fieldfit.json"
_WEIGHTS_SUFFIXES = (".safetensors", ".pt", ".pth", ".ckpt", ".bin", ".tar", ".pkl")


@dataclass(frozen=True)
class ModelRequest:
    """`model` is a path, a hub name, a `Model` or a `torch.nn.Module`."""

    model: Any
    arch: str | None = None
    classes: PathLike | Sequence[str] | None = None
    head: str | None = None
    network: Any = None
    trust_pickle: bool = False
    options: PreprocessingOptions = field(default_factory=PreprocessingOptions)

    def __post_init__(self) -> None:
        if isinstance(self.classes, str | os.PathLike) and not Path(self.classes).is_file():
            raise InputError(
                f"--classes {self.classes} is no file. Give a text file with one class a line."
            )
        path = Path(self.model) if isinstance(self.model, str | os.PathLike) else None
        if path is not None and path.is_file():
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


def model_folder(path: Path) -> Path:
    """The folder that holds the model: `path` itself, or the one inside a run."""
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
    if _describes_a_model(path):
        return path
    files = sorted(file.name for file in path.glob("*") if file.suffix in _WEIGHTS_SUFFIXES)
    way_out = (
        f"Give one of its weights files ({listed(files, most=3)}), with --arch and --classes."
        if files
        else "Give a folder that fieldfit, timm, transformers or smp saved."
    )
    raise InputError(f"{path} is no model: it holds no {DESCRIPTION} or config.json. {way_out}")


def _describes_a_model(folder: Path) -> bool:
    return (folder / DESCRIPTION).exists() or (folder / "config.json").exists()
