"""What the random images that never taught say of the returned model."""

from dataclasses import replace
from typing import Any

import numpy as np
from pandas import DataFrame

from fieldfit._assess.intervals import accuracy_interval, paired_difference
from fieldfit._assess.verdict import BETTER, WORSE, Verdict
from fieldfit._pipelines.concluding import Result
from fieldfit._pipelines.planning import Plan
from fieldfit._tables.labels import NO_CLASS, no_class_word
from fieldfit._tasks.classification.assessing import INCONCLUSIVE

MEASURED_FILE = "measured.csv"


def measurement(plan: Plan, result: Result) -> dict[str, Any] | None:
    """The `measured` of run.json. Skipped images may have gone either way."""
    labels = {index: label for index, label in plan.withheld.items() if label != NO_CLASS}
    if not labels:
        return None
    truth, rows, skips = np.array([*labels.values()]), [*labels], plan.withheld_skips
    after, before = (side.labels[rows].numpy() == truth for side in (result.after, result.before))

    def figures(right: np.ndarray) -> dict[str, Any]:
        low, high = (accuracy_interval(right.sum() + n, len(right) + skips) for n in (0, skips))
        return {
            "right": int(right.sum()),
            "accuracy": float(right.mean()),
            "interval": [low[0], high[1]],
        }

    verdict = paired_difference(after, before)["verdict"]
    return {
        "n": len(truth),
        "skipped": skips,
        **figures(after),
        "source": figures(before),
        "verdict": verdict,
    }


def in_the_light_of(result: Result, measured: dict[str, Any] | None) -> Result:
    """A measured loss outranks any estimate. A gain settles a doubt, but answers no objection."""
    outcome, verdict = measured and measured["verdict"], result.verdict
    if outcome != WORSE and (outcome != BETTER or verdict.reasons[-1:] != [INCONCLUSIVE]):
        return result
    reason = (
        f"It does clearly {outcome} than the original model on the random images that you labelled."
    )
    return replace(result, verdict=Verdict(str(outcome), [reason], verdict.warnings))


def measured_labels(plan: Plan) -> DataFrame:
    names = [*plan.setup.classes, no_class_word(plan.setup.classes)]  # NO_CLASS is -1
    rows = [(plan.target.cache.names[index], names[k]) for index, k in plan.withheld.items()]
    return DataFrame(rows, columns=["path", "label"])
