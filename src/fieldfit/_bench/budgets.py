"""A user with a budget of labels, played by the target's true labels."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from fieldfit._bench.domains import Cut
from fieldfit._runs.run import Run, asked_paths
from fieldfit._tables.labels import NO_CLASS, no_class_word
from fieldfit._tasks.classification.labels import LabelledImages
from fieldfit._tasks.segmentation.layouts import LabelledFrames, list_frames


class Rounds:
    """One method on one target. Budgets share their runs, as a user's rounds would."""

    def __init__(self, adapting: Callable[..., Run], names: Sequence[str]) -> None:
        self._adapting, self._names, self._runs = adapting, names, dict[int, Run]()

    def asked(self, budget: int) -> list[str]:
        """What the runs ask for, in order. At least half of the images are left to score."""
        budget, paths = min(budget, len(self._names) // 2), list[str]()
        while len(paths) < budget and (further := asked_paths(self.run(paths))):
            paths += further[: budget - len(paths)]
        return paths

    def run(self, paths: Sequence[str]) -> Run:
        if len(paths) not in self._runs:
            self._runs[len(paths)] = self._adapting(labels=self.given(paths) if paths else None)
        return self._runs[len(paths)]

    def given(self, paths: Sequence[str]) -> Any:
        raise NotImplementedError

    def changes(self, paths: Sequence[str]) -> dict[str, float]:
        """Figures on the images that got no label, where the runs' tables give them."""
        return {}


class ImageRounds(Rounds):
    def __init__(self, adapting: Callable[..., Run], target: LabelledImages) -> None:
        super().__init__(adapting, target.listing.names)
        self._none = no_class_word(target.classes)
        classes = (self._none if k == NO_CLASS else target.classes[k] for k in target.labels)
        self._truth = dict(zip(target.listing.names, classes, strict=True))

    def given(self, paths: Sequence[str]) -> dict[str, str]:
        return {path: self._truth[path] for path in paths}

    def labels(self, budget: int) -> dict[str, str]:
        return self.given(self.asked(budget))

    def accuracy(self, run: Run, taught: Iterable[str], column: str = "label") -> float:
        """On the images that have a class and got no label."""
        table = run.predictions[~run.predictions["path"].isin(list(taught))]
        truth = table["path"].map(self._truth)
        return float((table[column] == truth)[truth != self._none].mean())

    def changes(self, paths: Sequence[str]) -> dict[str, float]:
        run = self.run(paths)
        found = {"source_accuracy": self.accuracy(run, paths, "source_label")}
        if 0 in self._runs:
            found["gain"] = self.accuracy(run, paths) - self.accuracy(self._runs[0], paths)
        return found


class _Questions(ImageRounds):
    """`auto` asks one image after another, so a budget is one run."""

    def __init__(self, adapting: Callable[..., Run], target: LabelledImages) -> None:
        super().__init__(adapting, target)
        root = target.listing.root
        self._named = {name if root is None else str(root / name): name for name in self._names}

    def asked(self, budget: int) -> list[str]:
        paths: list[str] = []

        def ask(path: str) -> str:
            paths.append(self._named[path])
            return self._truth[paths[-1]]

        if budget := min(budget, len(self._names) // 2):
            run = self._adapting(ask=ask, budget=budget)
            self._runs[len(paths)] = run
        return paths


class _FrameRounds(Rounds):
    def __init__(self, adapting: Callable[..., Run], target: LabelledFrames) -> None:
        super().__init__(adapting, target.listing.names)
        self._target = target

    def given(self, paths: Sequence[str]) -> LabelledFrames:
        return self._target.part([self._names.index(path) for path in paths])


def rounds_on(target: Cut, adapting: Callable[..., Run], asks: bool) -> Rounds:
    if isinstance(target, LabelledImages):
        return (_Questions if asks else ImageRounds)(adapting, target)
    return _FrameRounds(adapting, list_frames(target) if isinstance(target, Path) else target)
