"""The pieces that summaries are printed from. Results go to standard output, hints do not."""

import shlex
import sys
from collections.abc import Iterable, Sequence

from fieldfit._core.progress import log


def command(*words: object) -> str:
    return f"fieldfit {shlex.join(map(str, words))}"


def hint(step: str) -> None:
    sys.stdout.flush()
    log.info("Next: %s", step)


def percent(rate: float | None) -> str:
    return "-" if rate is None else f"{rate:.1%}"


def points(rate: float) -> str:
    """A second decimal where one would round a bound to zero, against the verdict."""
    return f"{100 * rate:+.{2 if 0 < abs(rate) < 0.001 else 1}f}"


def print_table(rows: Sequence[Iterable[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for first, *rest in rows:
        cells = (cell.rjust(width) for cell, width in zip(rest, widths[1:], strict=True))
        print(first.ljust(widths[0]), *cells, sep="  ")
