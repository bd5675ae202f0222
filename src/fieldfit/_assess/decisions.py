"""From a classifier's scorecard to what a deployment needs: thresholds, and a gate."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fieldfit._assess.intervals import accuracy_interval, precise_threshold, recall_threshold
from fieldfit._assess.metrics import Scorecard
from fieldfit._tables.class_rates import class_index

ACCURACY = "accuracy"
_DECIMALS = 6  # as `predict` writes a confidence


def site_scores(card: Scorecard, random: bool, skipped: int) -> dict[str, Any]:
    """Images that are not `random` get no interval. `skipped` ones may have gone either way."""
    scores = card.summary()
    if card.scenes is not None:
        scores["scenes"] = len(np.unique(card.scenes))
    if not random:
        scores |= {name: None for name in scores if name.endswith("interval")}
        for own in scores["by_class"].values():
            own |= {"recall_interval": None, "precision_interval": None}
    elif skipped:
        known, size = scores["n"] / (scores["n"] + skipped), scores.get("scenes", scores["n"])
        right, size = scores["accuracy"] * size, size / known
        low, high = (accuracy_interval(right + n, size) for n in (0, size * (1 - known) - 1e-9))
        scores |= {"interval": [low[0], high[1]], "skipped": skipped}
    return scores


def threshold_for_precision(card: Scorecard, precision: float, certainty: float) -> dict[str, Any]:
    """With the share of each class that it keeps."""
    (confidence, predicted, truth), design = card.by_image(), card.design
    confidence = confidence.round(_DECIMALS)
    found = precise_threshold(confidence, predicted == truth, precision, certainty, design)
    kept = confidence >= (found["min_confidence"] or np.inf)
    present = (k for k in np.unique(truth).tolist() if k >= 0)
    return found | {
        "by_class": {card.classes[k]: design[truth == k].mean(kept[truth == k]) for k in present}
    }


def thresholds_for_recall(
    card: Scorecard, recalls: Mapping[int, float], certainty: float
) -> dict[str, Any]:
    truth, design = card.by_image()[2], card.design
    return {
        card.classes[k]: recall_threshold(
            card.probabilities_of(k), truth == k, recall, certainty, design
        )
        for k, recall in recalls.items()
    }


def requirements(given: Mapping[str, float], classes: Sequence[str]) -> dict[str | None, float]:
    """By the model's own name of each class. The accuracy is under None."""
    return {
        None if name.lower() == ACCURACY else classes[class_index(name, classes, "require")]: rate
        for name, rate in given.items()
    }


def gate(scores: Mapping[str, Any], required: Mapping[str | None, float]) -> dict[str, Any]:
    rows = []
    for name, least in required.items():
        interval = (
            scores["interval"] if name is None else scores["by_class"][name]["recall_interval"]
        )
        shown = interval[0] if interval else 0.0
        rows.append(
            {"of": name or ACCURACY, "wanted": least, "shown": shown, "met": shown >= least}
        )
    return {"requirements": rows, "met": all(row["met"] for row in rows)}
