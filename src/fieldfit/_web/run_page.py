"""The page of one run of `adapt`, with its table of class shares against the prior."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fieldfit._web.embedding import feature_maps
from fieldfit._web.examples import (
    changed_thumbnails,
    doubted_thumbnails,
    outlier_thumbnails,
    overlays,
    uncertain_thumbnails,
)
from fieldfit._web.facts import RunFacts
from fieldfit._web.page import pieces, write_page
from fieldfit._web.pictures import Picture
from fieldfit._web.plots import AFTER, BEFORE, confidence_plot, confidence_shares, epoch_plot

_MOST_TERMS = 11
_MOST_SHOWN_WHOLE, _SHOWN_OF_MANY, _MOST_LISTED = 32, 15, 1000
_MOST_MOVES, _MOST_LETTERS = 6, 30


def write_run_page(file: Path, facts: RunFacts) -> None:
    masks, both = facts.masks, (facts.before, facts.after)
    unit = "image" if masks is None else "pixel"
    moved = facts.before.labels != facts.after.labels if facts.changed is None else facts.changed
    changed = moved if masks is None else masks.changed
    write_page(
        file,
        "run.html",
        record=facts.record,
        unit=unit,
        image_count=len(changed),
        class_count=len(facts.classes),
        longest_word=_longest_word(facts.classes),
        changed_share=float(changed.mean()),
        changed_count=np.count_nonzero(changed),
        classes_used=[len(np.unique(side.labels)) for side in both],
        mean_confidence=[float(side.confidence.mean()) for side in both],
        shares=class_shares(facts),
        moves=commonest_moves(facts),
        confidence=_confidence_plots(facts, unit),
        features=feature_maps(facts),
        changed=changed_thumbnails(facts) if masks is None else [],
        uncertain=uncertain_thumbnails(facts) if masks is None else [],
        doubted=doubted_thumbnails(facts),
        outliers=outlier_thumbnails(facts),
        overlays=None if masks is None else overlays(facts, masks),
        training=_training_plots(facts.record["history"]),
    )


def _longest_word(names: Sequence[str]) -> int:
    """In letters. Columns are made so wide that no word of a class's name breaks."""
    words = (word for name in names for piece in pieces(name) for word in piece.split())
    return min(max(map(len, words), default=0), _MOST_LETTERS)


def _confidence_plots(facts: RunFacts, unit: str) -> tuple[Picture, Picture]:
    before, after = (confidence_shares(side.confidence) for side in (facts.before, facts.after))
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


class Share(NamedTuple):
    name: str
    before: float
    after: float
    bounds: tuple[float, float] | None
    outside: bool


class Shares(NamedTuple):
    shown: list[Share]
    folded: list[Share]
    scale: float  # the share that fills a bar
    bounded: bool
    outside: int
    keeps_order: bool | None


class Move(NamedTuple):
    before: str
    after: str
    share: float


def class_shares(facts: RunFacts) -> Shares:
    count, rows, prior = len(facts.classes), int(facts.ordinary.sum()), facts.prior
    sides = facts.before.labels[facts.ordinary], facts.after.labels[facts.ordinary]
    before, after = (np.bincount(labels, minlength=count) for labels in sides)
    lower, upper = (
        (np.zeros(count), np.ones(count)) if prior is None else (prior.lower, prior.upper)
    )
    bounded = (lower > 0) | (upper < 1)
    # Counts are whole, so a bound that falls between two of them admits both.
    least, most = np.floor(np.round(rows * lower, 6)), np.ceil(np.round(rows * upper, 6))
    outside = (after < least) | (after > most)

    order, shown = np.arange(count), count
    if count > _MOST_SHOWN_WHOLE:
        order = np.lexsort((-after, -np.abs(after - before), ~outside))[:_MOST_LISTED]
        shown = _SHOWN_OF_MANY
    shares = [
        Share(
            facts.classes[k],
            before[k] / rows,
            after[k] / rows,
            (lower[k], upper[k]) if bounded[k] else None,
            bool(outside[k]),
        )
        for k in order.tolist()
    ]
    widest = max(
        before.max() / rows, after.max() / rows, lower.max(), upper[upper < 1].max(initial=0)
    )
    keeps_order = prior.ordering.holds(after) if prior is not None and prior.ordering else None
    return Shares(
        shares[:shown],
        shares[shown:],
        min(1.0, 1.05 * widest),
        bool(bounded.any()),
        int(outside.sum()),
        keeps_order,
    )


def commonest_moves(facts: RunFacts) -> list[Move]:
    before, after = facts.before.labels[facts.ordinary], facts.after.labels[facts.ordinary]
    moved, names = before != after, facts.classes
    pairs = Counter(zip(before[moved].tolist(), after[moved].tolist(), strict=True))
    return [
        Move(names[old], names[new], count / len(after))
        for (old, new), count in pairs.most_common(_MOST_MOVES)
    ]
