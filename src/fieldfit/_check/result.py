"""From a filled-in sample to the result of `check`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fieldfit._check.estimate import Change, estimate_change, labels_to_settle
from fieldfit._check.masks import score_masks
from fieldfit._check.page import write_page_for
from fieldfit._check.sample import Sample
from fieldfit._core.errors import InputError, RunError, listed
from fieldfit._core.files import PathLike, read_json
from fieldfit._core.output_folder import amend_output
from fieldfit._core.progress import log
from fieldfit._core.task import CLASSIFICATION, SEGMENTATION
from fieldfit._data.labels.given import given_entries, read_labels
from fieldfit._data.labels.matching import ImageNames
from fieldfit._tables.cells import fold
from fieldfit._tables.labels import Names, class_of, no_class_word
from fieldfit._tasks.segmentation.annotation.finding import DrawnMasks
from fieldfit._web.measured import with_measurement


class _Labelled(NamedTuple):
    """`shares` has a row for each key of `cells`: how much is repaired, broken and not ignored."""

    cells: Mapping[int, str | None]
    shares: np.ndarray
    left_out: int
    skipped: Sequence[int] = ()


def check_run(
    sample: Sample, labels: Path, more: int | None, images: PathLike | None = None
) -> dict[str, Any]:
    """If the run changed nothing, no label is read."""
    (unit, read), design = _READERS[sample.task], sample.design
    nothing = _Labelled({}, np.zeros((0, 3)), 0)
    cells, shares, left_out, skipped = read(labels, sample) if design.changed.any() else nothing
    rows, (repaired, broken, counted) = np.array(list(cells), int), shares.T
    change = estimate_change(design, rows, repaired - broken) if cells else Change(0, 0, 0)
    if skipped:  # they may all have been broken, or all repaired
        every, gains = np.r_[rows, skipped], design.changed[list(skipped)]
        worst, best = (
            estimate_change(design, every, np.r_[repaired - broken, each])
            for each in (-gains, gains)
        )
        change = Change(change.estimate, min(worst.low, change.low), max(best.high, change.high))
    # Accuracy is a share of the pixels that are not ignored.
    estimate, low, high = np.clip(
        np.array(change) / (counted.mean() if cells else 1), -1, 1
    ).tolist()
    needed = None
    if change.verdict == "unclear" and cells:
        needed = labels_to_settle(design, rows, repaired - broken)
    changed = int(np.count_nonzero(design.changed))
    blank = np.setdiff1d(sample.order[: sample.size], rows)
    more_file = more_page = None
    if more is not None and sample.size >= changed:
        log.warning("The sample holds every changed image already, so no further row can help.")
    elif more is not None:
        more_file = str(file := sample.extend(more, cells))
        more_page = write_page_for(file, sample, images) if unit == "images" else None
    return {
        "verdict": change.verdict,
        "change": estimate,
        "interval": [low, high],
        "labelled": len(rows),
        "more_labels": needed,
        "more_rows": max((needed or 0) - int(np.count_nonzero(design.changed[blank])), 0),
        "unlabelled": len(blank),
        "left_out": left_out,
        "none": sum(cell == no_class_word(sample.classes) for cell in cells.values()),
        "taught": len(sample.taught),
        "unit": unit,
        "total": len(design.changed),
        "changed": changed,
        "repaired": int((repaired > broken).sum()),
        "broken": int((repaired < broken).sum()),
        "labels": str(labels),
        "more_file": more_file,
        "more_page": more_page and str(more_page),
        "skipped": len(skipped),
    }


def update_report(run: Path, result: Mapping[str, Any]) -> None:
    if not result["changed"]:  # it says why the model was kept
        return
    warnings = read_json(run / "run.json").get("warnings", [])
    try:
        amend_output(run / "report.html", lambda page: with_measurement(page, result, warnings))
    except (RunError, InputError, OSError):
        log.warning(f"{run / 'report.html'} cannot be written, so it still shows the estimate.")


def _from_table(file: Path, sample: Sample) -> _Labelled:
    paths = sample.predictions["path"].tolist()
    images = ImageNames(paths + sample.taught, sample.site)
    found = read_labels([given_entries(file)], images, sample.classes, sample.folder)
    truth = {row: label for row, label in found.classes.items() if row < len(paths)}
    _leave_out_taught(len(found.classes) - len(truth), bool(truth), file, sample)
    rows = _random_rows(truth, {row for row in found.listed if row < len(paths)}, file, sample)
    drawn = sample.order[: sample.size].tolist()
    skipped = [
        r for r in drawn if r in found.skipped and r not in truth and sample.design.changed[r]
    ]
    true = np.array([truth[row] for row in rows])
    before, after = (true == _model_labels(sample, own, rows) for own in ("source_label", "label"))
    names = [*sample.classes, no_class_word(sample.classes)]  # NO_CLASS is -1
    shares = np.column_stack([after > before, after < before, np.ones(len(rows))])
    return _Labelled(
        {row: names[truth[row]] for row in rows}, shares, len(found.classes) - len(rows), skipped
    )


def _from_masks(source: Path, sample: Sample) -> _Labelled:
    paths = sample.predictions["path"].tolist()
    drawn = DrawnMasks(source, paths + sample.taught, sample.classes, sample.folder)
    masks = {row: file for row, file in drawn.files.items() if row < len(paths)}
    _leave_out_taught(len(drawn.files) - len(masks), bool(masks), source, sample)
    rows = _random_rows(masks, set(masks), source, sample)
    shares = score_masks(drawn.of(rows), rows, sample)
    return _Labelled(dict.fromkeys(rows), shares, len(drawn.files) - len(rows))


_READERS = {CLASSIFICATION: ("images", _from_table), SEGMENTATION: ("frames", _from_masks)}


def _random_rows(
    labelled: Mapping[int, object], asked: set[int], source: Path, sample: Sample
) -> list[int]:
    """Rows that were not drawn for this run could lean either way, unless none is missing.

    `asked` holds all rows of `source`, with or without a label.
    """
    if all(row in labelled for row in np.flatnonzero(sample.design.changed).tolist()):
        return sorted(labelled)
    drawn = set(sample.order[: sample.size].tolist())
    # The run's page asks for these too, to teach.
    chosen = set(np.flatnonzero(sample.predictions["path"].isin(sample.to_label)).tolist())
    teaching = chosen - drawn
    rows, others = sorted(labelled.keys() & drawn), sorted(labelled.keys() - drawn)
    paths = listed(sample.predictions["path"].iloc[others], most=3)
    if not rows:
        raise InputError(
            f"{source} labels none of the random sample, only {paths}. Label the rows of "
            f"{sample.folder / 'to-check.csv'}."
        )
    needed = {row for row in drawn if sample.design.changed[row]}
    foreign, others = asked - drawn - teaching, sorted({*others} - teaching)
    if needed - asked and asked & teaching and asked <= chosen:
        raise InputError(
            f"{source} holds images that were chosen to teach, which cannot measure. Label the "
            f"rows of {sample.folder / 'to-check.csv'}."
        )
    if needed - asked and foreign and (len(asked) >= len(drawn) or len(foreign) > len(asked) / 5):
        # The rows that two samples share are mostly those that both runs changed.
        raise InputError(
            f"{source} was not drawn for {sample.folder}: {len(foreign):,} of its {len(asked):,} "
            "images are not in this run's random sample, and the rest would bias the result. Label "
            f"the rows of {sample.folder / 'to-check.csv'}."
        )
    if others:
        log.warning(
            f"{source}: {len(others):,} labelled outside the random sample, and left out so that "
            f"they cannot bias it: {paths}. --more makes the sample larger."
        )
    return rows


def _leave_out_taught(count: int, others: bool, file: Path, sample: Sample) -> None:
    if not others:
        raise InputError(
            f"Every label in {file} was used to teach {sample.folder}, so none can also judge it. "
            f"Label the rows of {sample.folder / 'to-check.csv'}."
        )
    if count:
        log.warning(f"{file}: left out {count:,} of the labels, which were used to teach this run.")


def _model_labels(sample: Sample, column: str, rows: Sequence[int]) -> list[int]:
    names, where = Names(sample.classes, fold), str(sample.folder / "predictions.csv")
    return [class_of(cell, names, where) for cell in sample.predictions[column].iloc[list(rows)]]
