"""`rectify`: apply a prior to any classifier's scores."""

from pathlib import Path

import numpy as np
import pandas as pd

from fieldfit._core.errors import InputError
from fieldfit._core.files import PathLike, check_output_file
from fieldfit._core.progress import log
from fieldfit._priors import PriorSource, read_prior, rectify_labels
from fieldfit._priors.scores import read_scores
from fieldfit._tables import check_replaceable_table, write_table

RESULT_COLUMNS = ("label", "original_label")


def rectify(
    scores: PathLike | pd.DataFrame,
    prior: PriorSource,
    *,
    tolerance: float = 0.1,
    out: PathLike | None = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Choose the labels that best fit any classifier's scores and meet a prior.

    Args:
        scores: A table with an id column, then a probability for each class.
        prior: A table of how common the classes are. In Python, also a dict.
        tolerance: The relative margin on each share of the prior.
        out: The CSV file to write. Without it, the command prints the table.
        overwrite: Replace what fieldfit wrote there before.

    Returns:
        Each row's id, `label` and `original_label`. `attrs["gap"]` is the most that the total score
        could still gain.
    """
    if out is not None:
        _check_destination(Path(out), overwrite, inputs=(scores, prior))
    given = read_scores(scores)
    rectified = rectify_labels(given.values, read_prior(prior, given.classes, tolerance))

    names, original = np.array(given.classes, dtype=object), given.values.argmax(axis=1)
    id_header = "id" if given.id_header in RESULT_COLUMNS else given.id_header
    result = pd.DataFrame(
        {id_header: given.ids, "label": names[rectified.labels], "original_label": names[original]}
    )
    result.attrs["gap"] = rectified.gap
    if out is not None:
        write_table(result, Path(out))
    log.info(f"Changed {(rectified.labels != original).sum():,} of {len(result):,} labels.")
    if rectified.gap:
        log.warning(
            "The labels meet the prior, but are not proved to be the best: their total score is "
            f"within {rectified.gap:.3g} of it."
        )
    return result


def _check_destination(out: Path, overwrite: bool, inputs: tuple[object, ...]) -> None:
    if out.suffix.lower() in (".xlsx", ".xlsm", ".xls"):
        raise InputError(f"The result is CSV, not a workbook. Name it {out.with_suffix('.csv')}.")
    check_output_file(out, overwrite, inputs)
    check_replaceable_table(out, RESULT_COLUMNS)
