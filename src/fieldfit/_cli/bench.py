"""The command `bench`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import fieldfit

_Words = Annotated[list[str] | None, Parameter(consume_multiple=True)]


def bench(
    suite: str,
    /,
    *,
    data: str,
    out: str,
    tasks: _Words = None,
    methods: _Words = None,
    priors: _Words = None,
    seeds: Annotated[tuple[int, ...], Parameter(consume_multiple=True)] = (0, 1, 2),
    ablations: bool = False,
    sweeps: bool = False,
    arch: str | None = None,
    freeze_backbone: bool = False,
    own_schedule: bool = False,
    source_epochs: int | None = None,
    epochs: int | None = None,
    cache: str | None = None,
    device: str = "auto",
    overwrite: bool = False,
) -> None:
    """Run a paper's table, or one of your own data. Repeat the command to resume or extend it.

    Args:
        suite: office31, office-home, domainnet40, digits, pacs, camvid, gta5-cityscapes, stress,
            or field, which takes any folders NAME/source and NAME/target.
        data: The data set's folder, or one above it.
        out: The folder for the tables, the plots and the finished cells.
        tasks: Some of the suite's tasks, as A-W D-A. Default: all.
        methods: Names or module:function, each with any settings, as shot es,gamma=0.5.
        priors: Oracle priors: none, BR, or UB and a σ, as UB0 UB0.1.
        seeds: Each seed trains its own source model.
        ablations: Add es and eks without IM, and with IM(p).
        sweeps: Add es over γ, and kshot and eks over σ.
        arch: The backbone. Default: the paper's.
        freeze_backbone: Compute features once and train the rest on them.
        own_schedule: Take fieldfit's preprocessing, optimiser and epochs, not the paper's.
        source_epochs: Epochs of source training.
        epochs: Epochs of adaptation.
        cache: A folder for source models and features, which tables may share. Default: OUT/cache.
        device: cpu, cuda, cuda:1 or mps.
        overwrite: Measure the chosen cells again.
    """
    fieldfit.bench(**locals())
    print(Path(out, "results.md").read_text(encoding="utf-8"), end="")
