"""Running a command as one of torchrun's ranks."""

import logging
import os
import signal
import tempfile
import time
from collections.abc import Callable
from inspect import BoundArguments
from typing import Any, NoReturn

from fieldfit._core.errors import InputError, RunError
from fieldfit._core.progress import log, tracker

_SHARED_COMMANDS = ("train", "adapt")
_SECONDS_TO_DEFER = 5
_STOPPED = "Nothing finished was lost: repeat the command with --resume."


def among_ranks() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ and int(os.environ["WORLD_SIZE"]) > 1


def run_as_rank(command: Callable[..., Any], bound: BoundArguments) -> Any:
    """The first rank speaks and writes. The others get an --out that is thrown away."""
    if os.environ["RANK"] == "0":
        return _joined(command, bound.args, bound.kwargs)
    log.setLevel(logging.ERROR)
    tracker.set(None)
    try:
        with tempfile.TemporaryDirectory() as unused:
            return _joined(command, bound.args, bound.kwargs | {"out": unused})
    except InputError:
        time.sleep(_SECONDS_TO_DEFER)  # the first rank may be about to say the same
        raise


def _joined(command: Callable[..., Any], arguments: Any, keywords: dict[str, Any]) -> Any:
    if command.__name__ not in _SHARED_COMMANDS:
        raise InputError("Only train and adapt run on several ranks. Run this without torchrun.")
    from torch.distributed import DistError

    from fieldfit._engine.ranks import join

    earlier = signal.signal(signal.SIGTERM, _stop)
    try:
        join(int(os.environ["LOCAL_RANK"]))
        return command(*arguments, **keywords)
    except RuntimeError as error:
        if isinstance(error, DistError) or "gloo" in str(error).lower():
            raise RunError(f"Rank {os.environ['RANK']} lost another rank. {_STOPPED}") from error
        raise
    finally:
        signal.signal(signal.SIGTERM, earlier)


def _stop(*_: object) -> NoReturn:
    raise RunError(
        f"torchrun stopped rank {os.environ['RANK']}, as it does once another rank has failed. "
        + _STOPPED
    )
