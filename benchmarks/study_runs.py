"""The classification targets of the verdict study: ordinary ones, and ones chosen to do harm."""

from dataclasses import dataclass

import numpy as np
from harness import Bench

from fieldfit._bench.shapes import prior_options, shaped, wrong_counts
from fieldfit._tasks.classification.labels import LabelledImages, list_labelled, subset

DATA_SET = dict.fromkeys(("amazon", "dslr", "webcam"), "office31")
DATA_SET |= {"photo": "pacs", "sketch": "pacs", "mnist": "digits", "usps": "digits"}
MOST_IMAGES = 1000
SHAPES = {
    ("amazon", "webcam"): "whole skewed third 100 oracle wrong",
    ("amazon", "dslr"): "whole third",
    ("webcam", "amazon"): "whole third",
    ("dslr", "amazon"): "whole",
    ("dslr", "webcam"): "whole skewed third 100 wrong",
    ("webcam", "dslr"): "whole third wrong",
    ("amazon", "amazon"): "whole third",
    ("photo", "sketch"): "whole third 100 oracle wrong",
    ("sketch", "photo"): "whole skewed third 100 oracle wrong",
    ("photo", "photo"): "whole skewed third wrong",
    ("mnist", "usps"): "whole skewed third 100 wrong",
    ("usps", "mnist"): "whole skewed third 100 oracle",
    ("mnist", "mnist"): "whole third",
}


@dataclass(frozen=True)
class StudyTarget:
    source: str
    target: str
    shape: str

    @property
    def name(self) -> str:
        return f"{DATA_SET[self.source]}-{self.source}-{self.target}-{self.shape}"

    def arguments(self, bench: Bench) -> tuple[dict, LabelledImages]:
        """Keywords for `fieldfit.adapt`, and the truth to score it by."""
        digits = DATA_SET[self.target] == "digits"
        folder = bench.images(self.target)
        truth = list_labelled(folder.with_name("test") if digits else folder, None)
        truth = subset(truth, np.random.default_rng(0).permutation(len(truth.labels))[:MOST_IMAGES])
        if self.shape in ("skewed", "third", "100"):
            truth = shaped(truth, self.shape, seed=0)
        options = {"model": bench.model(self.source), "images": truth.listing}
        counts = {"oracle": np.bincount(truth.labels), "wrong": wrong_counts(len(truth.classes), 0)}
        if self.shape in counts:
            options |= prior_options("UB(0.1)", counts[self.shape], truth.classes)
        return options | {"freeze_backbone": not digits}, truth


TARGETS = [StudyTarget(*pair, shape) for pair, shapes in SHAPES.items() for shape in shapes.split()]
