"""What the accuracy benchmarks share: source models, oracle priors, and results that resume.

Every script takes DATA, laid out as docs/evidence/results.md describes, and WORK, where each
finished cell is kept. Further words select the cells whose names contain all of them.
"""

import argparse
import json
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from pandas import DataFrame

import fieldfit
from fieldfit._core.files import write_json
from fieldfit._features.store import sharing_features

SOURCES = {
    "amazon": ("office31/amazon/images", {"freeze_backbone": True}),
    "dslr": ("office31/dslr/images", {"freeze_backbone": True}),
    "webcam": ("office31/webcam/images", {"freeze_backbone": True}),
    "photo": ("pacs/photo", {"freeze_backbone": True}),
    "sketch": ("pacs/sketch", {"freeze_backbone": True}),
    **{
        f"{pair}-{side}": (f"field/{pair}/{side}", {"freeze_backbone": True})
        for pair in ("waste", "plants", "blood", "steel", "signs", "solar")
        for side in ("source", "target")
    },
    "mnist": ("png/mnist/train", {"arch": "lenet"}),
    "usps": ("png/usps/train", {"arch": "lenet"}),
}


class Bench:
    def __init__(self, description: str | None, shares_features: bool = True, **flags: int) -> None:
        """`flags` are the script's own, with their defaults."""
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("data", type=Path)
        parser.add_argument("work", type=Path)
        parser.add_argument("words", nargs="*")
        for name, default in flags.items():
            parser.add_argument(f"--{name}", type=int, default=default)
        self.arguments = arguments = parser.parse_args()
        self.data, self.work, self.words = arguments.data, arguments.work, arguments.words
        self.work.mkdir(parents=True, exist_ok=True)
        self._open = ExitStack()
        if shares_features:
            self._open.enter_context(sharing_features(self.work))

    def images(self, domain: str) -> Path:
        return self.data / SOURCES[domain][0]

    def model(self, domain: str, arch: str | None = None) -> Path:
        folder = self.work / "models" / (f"{domain}-{arch}" if arch else domain)
        if not (folder / "fieldfit.json").exists():
            options = {"arch": arch, **SOURCES[domain][1]}
            fieldfit.train(self.images(domain), out=folder, resume=True, **options)
        return folder

    def cell(
        self, name: str, measure: Callable[..., dict], *arguments: Any, **options: Any
    ) -> dict | None:
        """Measure once, and print. None for a cell that is neither selected nor on disk."""
        file = self.work / "cells" / f"{name}.json"
        if not file.exists():
            if not all(word in name for word in self.words):
                return None
            started = time.process_time()
            result = measure(*arguments, **options)
            write_json(file, result | {"cpu_seconds": time.process_time() - started})
        result = json.loads(file.read_text())
        shown = (f"{key} {value:.4g}" for key, value in result.items() if isinstance(value, float))
        print(name, *shown, sep="  ", flush=True)
        return result


def files_in(folder: Path) -> list[Path]:
    return sorted(file for file in folder.rglob("*") if file.is_file())


def list_file(files: list[Path], path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{file.absolute()}\n" for file in files))
    return path


def oracle_prior(files: list[Path]) -> dict[str, dict[str, int]]:
    """True class counts, which no user has."""
    return {name: {"count": n} for name, n in Counter(file.parent.name for file in files).items()}


def accuracies(table: DataFrame) -> dict[str, float]:
    """Of a run's predictions, on the adapted images themselves, as in the Office-31 protocol."""
    truth = table["path"].map(lambda path: Path(path).parent.name)
    return {
        "before": float((table["source_label"] == truth).mean()),
        "after": float((table["label"] == truth).mean()),
    }
