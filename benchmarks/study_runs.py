"""The classification runs of the verdict study: ordinary targets, and ones chosen to do harm."""

import random
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from harness import Bench, files_in, list_file, oracle_prior

DATA_SET = dict.fromkeys(("amazon", "dslr", "webcam"), "office31")
DATA_SET |= {"photo": "pacs", "sketch": "pacs", "mnist": "digits", "usps": "digits"}
MOST_IMAGES = 1000
SHAPES = {
    ("amazon", "webcam"): "whole skewed third tiny oracle wrong",
    ("amazon", "dslr"): "whole third",
    ("webcam", "amazon"): "whole third",
    ("dslr", "amazon"): "whole",
    ("dslr", "webcam"): "whole skewed third tiny wrong",
    ("webcam", "dslr"): "whole third wrong",
    ("amazon", "amazon"): "whole third",
    ("photo", "sketch"): "whole third tiny oracle wrong",
    ("sketch", "photo"): "whole skewed third tiny oracle wrong",
    ("photo", "photo"): "whole skewed third wrong",
    ("mnist", "usps"): "whole skewed third tiny wrong",
    ("usps", "mnist"): "whole skewed third tiny oracle",
    ("mnist", "mnist"): "whole third",
}


@dataclass(frozen=True)
class StudyRun:
    source: str
    target: str
    shape: str

    @property
    def name(self) -> str:
        return f"{DATA_SET[self.source]}-{self.source}-{self.target}-{self.shape}"

    def arguments(self, bench: Bench) -> dict:
        """Keywords for `fieldfit.adapt`."""
        digits = DATA_SET[self.target] == "digits"
        folder = bench.images(self.target)
        files = _shaped(files_in(folder.with_name("test") if digits else folder), self.shape)
        return {
            "model": bench.model(self.source),
            "images": list_file(files, bench.work / "lists" / f"{self.name}.txt"),
            "prior": _prior(files, self.shape),
            "freeze_backbone": not digits,
        }


RUNS = [StudyRun(*pair, shape) for pair, shapes in SHAPES.items() for shape in shapes.split()]


def _shaped(files: list[Path], shape: str) -> list[Path]:
    files = random.Random(0).sample(files, min(len(files), MOST_IMAGES))
    by_class = defaultdict(list)
    for file in files:
        by_class[file.parent.name].append(file)
    groups = [by_class[name] for name in random.Random(0).sample(sorted(by_class), len(by_class))]
    if shape == "tiny":
        return files[:100]
    if shape == "third":
        groups = groups[: round(len(groups) / 3)]
    if shape == "skewed":  # 20 : 1 from the first class to the last
        keep = [20 ** -(rank / (len(groups) - 1)) for rank in range(len(groups))]
        groups = [g[: max(1, round(share * len(g)))] for g, share in zip(groups, keep, strict=True)]
    return [file for group in groups for file in group]


def _prior(files: list[Path], shape: str) -> dict | None:
    prior = oracle_prior(files)
    if shape == "wrong":  # claims a 10 : 1 skew in alphabetical order
        counts = (round(1000 * 10 ** -(rank / (len(prior) - 1))) for rank in range(len(prior)))
        return {name: {"count": count} for name, count in zip(sorted(prior), counts, strict=True)}
    return prior if shape == "oracle" else None
