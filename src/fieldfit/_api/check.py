"""`fieldfit.check`."""

from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fieldfit._check.result import check_run, update_report
from fieldfit._check.sample import read_sample
from fieldfit._core.errors import InputError
from fieldfit._core.files import PathLike

if TYPE_CHECKING:
    from fieldfit._runs.run import Run


def check(
    run: "PathLike | Run",
    labels: PathLike,
    *,
    more: int | None = None,
    images: PathLike | None = None,
) -> dict[str, Any]:
    """Estimate the change in accuracy from labels for a run's `to-check.csv`.

    The result also takes the place of the estimate in the run's report.

    Args:
        run: What `adapt` returned, or the folder that it wrote.
        labels: The table, filled in whole or in part. For segmentation, a folder of masks.
        more: Also write a new table and its page into the run, with this many further rows.
        images: The run's images, for that page, if they are not where the run found them.

    Returns:
        `verdict` (better, worse or unclear); `change` and its 95% `interval`, as fractions; the
        numbers `labelled`, `unlabelled` and `left_out` of the sample; and `more_labels`, about
        how many more would settle an unclear verdict. docs/reference/commands.md has the rest.
    """
    if more is not None and (not isinstance(more, Integral) or more < 1):
        raise InputError(f"--more is {more}. Give the number of further rows, 1 or more.")
    result = check_run(sample := read_sample(run), Path(labels), more, images)
    update_report(sample.folder, result)
    return result
