"""The entry point: runs a command, and turns its failure into a message and an exit status."""

import ctypes
import io
import platform
import sys
from collections.abc import Sequence

from cyclopts import CycloptsError

from fieldfit._cli.commands import app
from fieldfit._cli.launch import among_ranks, run_as_rank
from fieldfit._cli.terminal import speaking
from fieldfit._core.errors import InputError, RunError

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130


def run(arguments: Sequence[str] | None = None) -> int:
    try:
        command, bound, _ = app.parse_args(arguments, exit_on_error=False, print_error=False)
        with speaking():
            if among_ranks() and command.__module__.startswith("fieldfit"):
                return run_as_rank(command, bound) or 0
            return command(*bound.args, **bound.kwargs) or 0
    except CycloptsError as error:
        return _fail(f"{error} See --help.", BAD_INPUT)
    except InputError as error:
        return _fail(str(error), BAD_INPUT)
    except (RunError, OSError) as error:
        return _fail(str(error), FAILED)
    except KeyboardInterrupt:
        return _fail("interrupted. train and adapt go on if repeated with --resume.", INTERRUPTED)


def _fail(message: str, status: int) -> int:
    print(f"fieldfit: {message}", file=sys.stderr)
    return status


def keep_freed_memory() -> None:
    """glibc hands large blocks back to the kernel, so each step would fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        for setting in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(setting, 2**31 - 1)


def main() -> None:
    keep_freed_memory()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a class name must not crash a narrow terminal
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.exit(run())
