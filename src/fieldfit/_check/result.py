"""From a filled-in sample to the result of `check`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fieldfit._check.estimate import estimate_change, labels_to_settle
from fieldfit._check.labels import model_labels, no_class_word, read_labels
from fieldfit._check.masks import find_masks, mask_folder, score_masks
from fieldfit._check.sample import Sample
from fieldfit._core.errors import InputError, listed
from fieldfit._core.progress import log
from fieldfit._core.task import CLASSIFICATION, SEGMENTATION


class _Labelled(NamedTuple):
    """`shares` has a row for each key of `cells`: how much is repaired, broken and not ignored."""

    cells: Mapping[int, str | None]
    shares: np.ndarray
    left_out: int


def check_run(sample: Sample, labels: Path, more: int | None) -> dict[str, Any]:
    unit, read = _READERS[sample.task]
    cells, shares, left_out = read(labels, sample)
    design, rows = sample.design, np.array(list(cells))
    repaired, broken, counted = shares.T
    change = estimate_change(design, rows, repaired - broken)
    # Accuracy is a share of the pixels that are not ignored.
    estimate, low, high = np.clip(np.array(change) / counted.mean(), -1, 1).tolist()
    needed = None
    if change.verdict == "unclear":
        needed = labels_to_settle(design, rows, repaired - broken)
    changed = int(np.count_nonzero(design.changed))
    blank = np.setdiff1d(sample.order[: sample.size], rows)
    more_file = None
    if more is not None and sample.size >= changed:
        log.warning("The sample holds every changed image already, so no further row can help.")
    elif more is not None:
        more_file = str(sample.extend(more, cells))
    return {
        "verdict": change.verdict,
        "change": estimate,
        "interval": [low, high],
        "labelled": len(rows),
        "more_labels": needed,
        "more_rows": max((needed or 0) - int(np.count_nonzero(design.changed[blank])), 0),
        "unlabelled": len(blank),
        "left_out": left_out,
        "unit": unit,
        "total": len(design.changed),
        "changed": changed,
        "repaired": int((repaired > broken).sum()),
        "broken": int((repaired < broken).sum()),
        "labels": str(labels),
        "more_file": more_file,
    }


def _from_table(file: Path, sample: Sample) -> _Labelled:
    if file.is_dir():
        raise InputError(
            f"{file} is a folder, and {sample.folder} classifies images. Fill in "
            f"{sample.folder / 'to-check.csv'}, and give that. evaluate takes class folders."
        )
    truth = read_labels(file, sample)
    rows = _random_rows(truth, file, sample)
    true = np.array([truth[row] for row in rows])
    before, after = (true == model_labels(sample, own, rows) for own in ("source_label", "label"))
    names = [*sample.classes, no_class_word(sample.classes)]  # NO_CLASS is -1
    shares = np.column_stack([after > before, after < before, np.ones(len(rows))])
    return _Labelled({row: names[truth[row]] for row in rows}, shares, len(truth) - len(rows))


def _from_masks(folder: Path, sample: Sample) -> _Labelled:
    if not folder.is_dir():
        raise InputError(
            f"{folder} is no folder, and {sample.folder} segments frames. Give a folder with a "
            f"mask for each frame in {sample.folder / 'to-check.csv'}."
        )
    folder = mask_folder(folder, sample)
    masks = find_masks(folder, sample)
    rows = _random_rows(masks, folder, sample)
    shares = score_masks(folder, {row: masks[row] for row in rows}, sample)
    return _Labelled(dict.fromkeys(rows), shares, len(masks) - len(rows))


_READERS = {CLASSIFICATION: ("images", _from_table), SEGMENTATION: ("frames", _from_masks)}


def _random_rows(labelled: Mapping[int, object], source: Path, sample: Sample) -> list[int]:
    """Rows that a person chose could lean either way, unless no changed image is missing."""
    if all(row in labelled for row in np.flatnonzero(sample.design.changed).tolist()):
        return sorted(labelled)
    drawn = set(sample.order[: sample.size].tolist())
    rows, others = sorted(labelled.keys() & drawn), sorted(labelled.keys() - drawn)
    paths = listed(sample.predictions["path"].iloc[others], most=3)
    if not rows:
        raise InputError(
            f"{source} labels none of the random sample, only {paths}. Label the rows of "
            f"{sample.folder / 'to-check.csv'}."
        )
    if others:
        log.warning(
            f"{source}: {len(others):,} labelled outside the random sample, and left out so that "
            f"they cannot bias it: {paths}. --more makes the sample larger."
        )
    return rows
