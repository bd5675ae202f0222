"""Running a command as one of torchrun's ranks."""

import logging
import os
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from inspect import BoundArguments
from typing import Any, NoReturn

from fieldfit._core.errors import InputError, RunError
from fieldfit._core.progress import log, tracker

_SHARED_COMMANDS = ("train", "adapt")
_SECONDS_TO_DEFER = 10


def among_ranks() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ and int(os.environ["WORLD_SIZE"]) > 1


def run_as_rank(command: Callable[..., Any], bound: BoundArguments) -> Any:
    """The first rank speaks and writes. The others get an --out that is thrown away."""
    if command.__name__ not in _SHARED_COMMANDS:
        raise InputError("Only train and adapt run on several ranks. Run this without torchrun.")
    if os.environ["RANK"] == "0":
        try:
            return _joined(command, bound, None)
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)  # so that its own message gets out
    log.setLevel(logging.ERROR)
    tracker.set(None)
    with tempfile.TemporaryDirectory() as unused:
        try:
            return _joined(command, bound, unused)
        except InputError:
            time.sleep(_SECONDS_TO_DEFER)  # the first rank may be about to say the same
            raise
        except KeyboardInterrupt:
            sys.exit(1)  # the first rank says why


def _joined(command: Callable[..., Any], bound: BoundArguments, unused: str | None) -> Any:
    stopping = (
        f"Rank {os.environ['RANK']} stops, since another rank has failed or torchrun was stopped. "
        "If that gave no other advice, repeat the command with --resume."
    )

    def stop(*_: object) -> NoReturn:
        """An exception could surface inside an import, and look like a broken install."""
        print(f"fieldfit: {stopping}", file=sys.stderr, flush=True)
        if unused:
            shutil.rmtree(unused, ignore_errors=True)
        os._exit(1)

    signal.signal(signal.SIGTERM, stop)
    from torch.distributed import DistError

    from fieldfit._engine.ranks import join

    try:
        join(int(os.environ["LOCAL_RANK"]))
        return command(*bound.args, **bound.kwargs | ({"out": unused} if unused else {}))
    except RuntimeError as error:
        if isinstance(error, DistError) or "gloo" in str(error).lower():
            raise RunError(stopping) from error
        raise
