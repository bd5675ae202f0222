"""What the user said about a model. Checking it needs no torch, so a typo is answered at once."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fieldfit._core.errors import InputError
from fieldfit._core.files import PathLike
from fieldfit._core.preprocessing import PreprocessingOptions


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
        if not isinstance(self.model, str | os.PathLike) or Path(self.model).exists():
            return
        if not self.names_hub_model:
            raise InputError(
                f"The model {self.model} does not exist. Give a model folder, a weights file, or "
                "a hub name such as timm/resnet18.a1_in1k."
            )

    @property
    def names_hub_model(self) -> bool:
        """OWNER/NAME, where OWNER is no folder here."""
        return (
            isinstance(self.model, str)
            and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", self.model) is not None
            and not Path(self.model).parent.exists()
        )
