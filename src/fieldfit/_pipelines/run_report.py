"""Gathering the plain values that a run's report is made from."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pandas import DataFrame

from fieldfit._assess.confidence import top_class
from fieldfit._assess.verdict import Predicted
from fieldfit._models.model import readout_of
from fieldfit._pipelines.concluding import Result
from fieldfit._priors import Prior
from fieldfit._tasks.base import Domain
from fieldfit._web.facts import Images, Predictions, RunFacts
from fieldfit._web.run_page import write_run_page


def write_run_report(
    folder: Path,
    target: Domain,
    result: Result,
    table: DataFrame,
    record: dict[str, Any],
    prior: Prior | None,
    whole: DataFrame,
) -> None:
    """`whole` is the run's predictions.csv, and `table` the rows that it learnt from."""
    cache, before, after, model = target.cache, result.before, result.after, result.after.model
    rows = table.iloc[np.argsort(cache.listing_order())]  # into the cache's order
    images = Images(cache.shown_names, rows["uncertainty"].to_numpy(), cache.__getitem__)
    masks = target.masks_of_run(model, rows, folder)
    facts = RunFacts(model.classes, record, _plain(before), _plain(after), images, prior, masks)
    if result.unknown is not None:
        changed = (whole["label"] != whole["source_label"]).to_numpy(bool)
        facts = replace(
            facts, changed=changed, groups=result.groups, set_aside=result.unknown.set_aside.numpy()
        )
    write_run_page(folder / "report.html", facts)


def _plain(side: Predicted) -> Predictions:
    logits, features = side.outputs
    labels, confidence, _ = top_class(logits, readout_of(side.model))
    rows = None if features is None else features.float().numpy(force=True)
    return Predictions(labels.numpy(force=True), confidence.float().numpy(force=True), rows)
