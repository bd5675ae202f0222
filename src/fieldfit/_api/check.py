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
    """Measure whether a run helped, from a few labels that you give.

    Args:
        run: The run folder, or in Python what adapt returned.
        labels: The file that its label.html saved, or its to-check.csv filled in. For a segmenter,
            the masks of those frames.
        more: Write a new table and its page, with this many further images to label.
        images: The run's images, for that page. Default: where the run found them.

    Returns:
        `verdict`; `change` in accuracy and its `interval`; the numbers `labelled`, `unlabelled`,
        `skipped`, `left_out`, `none`, `taught`, `repaired` and `broken`; the run's `total` and
        `changed`, in its `unit`; `more_labels`, about how many would settle it, and `more_rows`,
        the value for `more`; and the files `labels`, `more_file` and `more_page`.
    """
    if more is not None and (not isinstance(more, Integral) or more < 1):
        raise InputError(f"--more is {more}. Give the number of further rows, 1 or more.")
    result = check_run(sample := read_sample(run), Path(labels), more, images)
    update_report(sample.folder, result)
    return result
