"""A user with a budget of labels, played by the target's true labels."""

from collections.abc import Callable, Mapping

from fieldfit._runs.run import Run, asked_paths
from fieldfit._tables.labels import NO_CLASS, no_class_word
from fieldfit._tasks.classification.labels import LabelledImages


class Rounds:
    """One method on one target. Budgets share their runs, as a user's rounds would."""

    def __init__(self, adapting: Callable[..., Run], target: LabelledImages) -> None:
        self._adapting, self._runs = adapting, dict[int, Run]()
        self._none = no_class_word(target.classes)
        classes = (self._none if k == NO_CLASS else target.classes[k] for k in target.labels)
        self._truth = dict(zip(target.listing.names, classes, strict=True))

    def labels(self, budget: int) -> dict[str, str]:
        """Those that the runs ask for, in order. At least half of the images are left to score."""
        budget, labels = min(budget, len(self._truth) // 2), dict[str, str]()
        while len(labels) < budget and (asked := asked_paths(self.run(labels))):
            labels |= {path: self._truth[path] for path in asked[: budget - len(labels)]}
        return labels

    def run(self, labels: Mapping[str, str]) -> Run:
        if len(labels) not in self._runs:
            self._runs[len(labels)] = self._adapting(labels=labels or None)
        return self._runs[len(labels)]

    def accuracy(self, run: Run, labels: Mapping[str, str], column: str = "label") -> float:
        """On the images that have a class and got no label."""
        table = run.predictions[~run.predictions["path"].isin(list(labels))]
        truth = table["path"].map(self._truth)
        return float((table[column] == truth)[truth != self._none].mean())
