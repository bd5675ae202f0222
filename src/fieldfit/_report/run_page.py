"""The page of one run of `adapt`."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fieldfit._report.canvas import AFTER, BEFORE
from fieldfit._report.embedding import feature_maps
from fieldfit._report.facts import RunFacts
from fieldfit._report.overlays import overlays
from fieldfit._report.page import write_page
from fieldfit._report.pictures import Picture
from fieldfit._report.plots import confidence_plot, confidence_shares, epoch_plot
from fieldfit._report.shares import class_shares, commonest_moves
from fieldfit._report.thumbnails import changed_thumbnails, uncertain_thumbnails

_MOST_TERMS = 11


def write_run_page(file: Path, facts: RunFacts) -> None:
    masks, both = facts.masks, (facts.before, facts.after)
    unit = "image" if masks is None else "pixel"
    changed = facts.before.labels != facts.after.labels if masks is None else masks.changed
    write_page(
        file,
        "run.html",
        record=facts.record,
        unit=unit,
        image_count=len(facts.images.names),
        class_count=len(facts.classes),
        changed_share=float(changed.mean()),
        changed_count=np.count_nonzero(changed),
        classes_used=[len(np.unique(said.labels)) for said in both],
        mean_confidence=[float(said.confidence.mean()) for said in both],
        shares=class_shares(facts),
        moves=commonest_moves(facts),
        confidence=_confidence_plots(facts, unit),
        features=feature_maps(facts),
        changed=changed_thumbnails(facts) if masks is None else [],
        uncertain=uncertain_thumbnails(facts) if masks is None else [],
        overlays=None if masks is None else overlays(facts, masks),
        training=_training_plots(facts.record["history"]),
    )


def _confidence_plots(facts: RunFacts, unit: str) -> tuple[Picture, Picture]:
    before, after = (confidence_shares(said.confidence) for said in (facts.before, facts.after))
    top = max(before.max(), after.max())
    return confidence_plot(before, top, BEFORE, unit), confidence_plot(after, top, AFTER, unit)


def _training_plots(history: Sequence[Mapping[str, Any]]) -> dict[str, Picture]:
    """A plot for each term, since their sizes differ by orders of magnitude."""
    terms: dict[str, dict[int, float]] = defaultdict(dict)
    for epoch in history:
        for name, value in epoch["losses"].items():
            terms[name][epoch["epoch"]] = value
    plots = {f"Loss: {name}": epoch_plot(terms[name]) for name in list(terms)[:_MOST_TERMS]}
    energy = {epoch["epoch"]: epoch["mean_energy"] for epoch in history if "mean_energy" in epoch}
    return plots | ({"Mean energy": epoch_plot(energy)} if energy else {})
