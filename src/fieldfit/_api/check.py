"""`check`: from a few labels, how much adaptation changed accuracy."""

from collections.abc import Mapping
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fieldfit._api.check_labels import model_answers, no_class_word, read_labels
from fieldfit._api.check_masks import find_masks, mask_folder, score_masks
from fieldfit._api.check_sample import Sample, read_sample
from fieldfit._confidence.change import estimate_change, labels_to_settle
from fieldfit._core.errors import InputError, listed
from fieldfit._core.files import PathLike
from fieldfit._core.progress import log

if TYPE_CHECKING:
    from fieldfit._api.run import Run


class _Evidence(NamedTuple):
    """`shares` has a row for each key of `cells`: how much is repaired, broken and not ignored."""

    cells: dict[int, str]
    shares: np.ndarray
    left_out: int


def check(run: "PathLike | Run", labels: PathLike, *, more: int | None = None) -> dict[str, Any]:
    """Estimate the change in accuracy from labels for a run's `to-check.csv`.

    Args:
        run: What `adapt` returned, or the folder that it wrote.
        labels: The table, filled in whole or in part. For segmentation, a folder of masks.
        more: Also write a new table into the run, with this many further rows to label.

    Returns:
        `verdict` (better, worse or unclear); `change` and its 95% `interval`, as fractions; the
        numbers `labelled`, `unlabelled` and `left_out` of the sample; and `more_labels`, about
        how many more would settle an unclear verdict. docs/check.md has the other keys.
    """
    if more is not None and (not isinstance(more, Integral) or more < 1):
        raise InputError(f"--more is {more}. Give the number of further rows, 1 or more.")
    sample, labels = read_sample(run), Path(labels)
    cells, shares, left_out = (_from_masks if sample.of_frames else _from_table)(labels, sample)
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
        "unit": "frames" if sample.of_frames else "images",
        "total": len(design.changed),
        "changed": changed,
        "repaired": int((repaired > broken).sum()),
        "broken": int((repaired < broken).sum()),
        "labels": str(labels),
        "more_file": more_file,
    }


def _from_table(file: Path, sample: Sample) -> _Evidence:
    if file.is_dir():
        raise InputError(
            f"{file} is a folder, and {sample.folder} classifies images. Fill in "
            f"{sample.folder / 'to-check.csv'}, and give that. evaluate takes class folders."
        )
    truth = read_labels(file, sample)
    rows = _random_rows(truth, file, sample)
    true = np.array([truth[row] for row in rows])
    before, after = (true == model_answers(sample, own, rows) for own in ("source_label", "label"))
    names = [*sample.classes, no_class_word(sample.classes)]  # NO_CLASS is -1
    shares = np.column_stack([after > before, after < before, np.ones(len(rows))])
    return _Evidence({row: names[truth[row]] for row in rows}, shares, len(truth) - len(rows))


def _from_masks(folder: Path, sample: Sample) -> _Evidence:
    if not folder.is_dir():
        raise InputError(
            f"{folder} is no folder, and {sample.folder} segments frames. Give a folder with a "
            f"mask for each frame in {sample.folder / 'to-check.csv'}."
        )
    folder = mask_folder(folder, sample)
    masks = find_masks(folder, sample)
    rows = _random_rows(masks, folder, sample)
    shares = score_masks(folder, {row: masks[row] for row in rows}, sample)
    return _Evidence(dict.fromkeys(rows, ""), shares, len(masks) - len(rows))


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
