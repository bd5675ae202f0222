"""`fieldfit bench`."""

from collections.abc import Callable, Sequence
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fieldfit._bench.pairs import pair_tasks
from fieldfit._bench.suites import SUITES, Task
from fieldfit._core.errors import InputError, RunError, listed, suggestion
from fieldfit._core.files import PathLike, check_writable
from fieldfit._core.options import TrainingOptions
from fieldfit._tables.labels import MOST_LABELS

if TYPE_CHECKING:
    from pandas import DataFrame

_MONITORING = "monitoring"


def bench(
    suite: str,
    *,
    data: PathLike,
    out: PathLike,
    tasks: Sequence[str] | None = None,
    methods: Sequence[str | Callable[..., Any]] | None = None,
    priors: Sequence[str] | None = None,
    labels: Sequence[int] | None = None,
    seeds: Sequence[int] = (0, 1, 2),
    ablations: bool = False,
    sweeps: bool = False,
    arch: str | None = None,
    freeze_backbone: bool = False,
    own_schedule: bool = False,
    source_epochs: int | None = None,
    epochs: int | None = None,
    cache: PathLike | None = None,
    device: str = "auto",
    overwrite: bool = False,
) -> "DataFrame":
    """Run a paper's table, or one of your own data. Repeat the call to resume or extend it.

    Args:
        suite: field, monitoring, stress, office31, office31-open, office-home, domainnet40, digits,
            pacs, camvid or gta5-cityscapes.
        data: The data set's folder, or one up to two levels above it.
        out: The folder for the tables, the plots and the finished cells.
        tasks: Some of the suite's tasks, as A-W D-A. Default: all.
        methods: Names or module:function, each with any settings, as shot es,gamma=0.5
            auto,student=guide. Also auto+source, auto-teacher for the teacher alone, and
            fine-tuning for a segmenter.
        priors: Oracle priors, from the true labels: none, BR (their order), or UB and a tolerance,
            as UB0.1.
        labels: Budgets of labels or masks, as 10 50. The true ones stand in for a user's, and those
            images are not scored.
        seeds: Each seed trains its own source model.
        ablations: Add es and eks without IM, and with IM(p).
        sweeps: Add es over gamma, and kshot and eks over the tolerance.
        arch: The backbone. Default: the paper's.
        freeze_backbone: Compute features once, and train the rest on them. It implies own_schedule.
        own_schedule: Take fieldfit's preprocessing, optimiser and epochs, not the paper's.
        source_epochs: Epochs of source training.
        epochs: Epochs of adaptation.
        cache: A folder for source models and features, which tables may share. Default: OUT/cache.
        device: auto, cpu, cuda, cuda:1 or mps.
        overwrite: Measure the chosen cells again.

    Returns:
        The table in results.csv.
    """
    if suite.lower() not in (known := [*SUITES, _MONITORING]):
        raise InputError(f"The suite '{suite}' is unknown. {suggestion(suite, known)}")
    monitors = suite.lower() == _MONITORING  # which reads the pairs of `field`
    suite, data, out = "field" if monitors else suite.lower(), Path(data), Path(out)
    cache = out / "cache" if cache is None else Path(cache)
    if not data.is_dir():
        raise InputError(f"--data {data} is no folder. {SUITES[suite].origin}")
    chosen = _tasks(suite, SUITES[suite].tasks or pair_tasks(data), _several(tasks))
    if not seeds:
        raise InputError("--seeds is empty. Give at least one, as 0.")
    for seed in seeds:
        TrainingOptions(epochs, seed=seed)  # which checks its values
    TrainingOptions(source_epochs)
    budgets = [labels] if isinstance(labels, Integral) else _several(labels)
    if not all(isinstance(each, Integral) and 0 < int(each) <= MOST_LABELS for each in budgets):
        raise InputError(f"--labels is {listed(budgets)}. Give counts from 1 to {MOST_LABELS:,}.")
    check_writable(cache / "any file")

    from fieldfit._bench.materials import Materials
    from fieldfit._bench.protocol import Protocol, choose_rows, served_rows, served_tasks
    from fieldfit._bench.running import (
        check_unchanged,
        claimed,
        continued,
        fill_cells,
        write_results,
    )

    own = SUITES[suite]
    protocol = Protocol(
        suite, arch, freeze_backbone, own_schedule, source_epochs, epochs, own.scores_fresh
    )
    chosen = served_tasks(protocol, chosen)
    if monitors:
        from fieldfit._bench.monitoring import measure_promises

        if (out / "bench.json").exists() or (
            any(out.glob("[!.]*")) and not (out / "cells").is_dir()
        ):
            raise InputError(f"{out} holds other files than this suite's. Choose another --out.")
        if not (chosen := [task for task in chosen if not protocol.kind(task).guide_sees_patches]):
            raise InputError("monitoring serves classifiers only. Choose other --tasks.")
        materials = Materials(protocol, chosen, data, cache, device)
        (out / "cells").mkdir(parents=True, exist_ok=True)
        return measure_promises(out, materials, chosen, seeds, overwrite)
    usual = dict.fromkeys(m for task in chosen for m in task.methods or own.methods)
    methods, priors = _several(methods) or list(usual), _several(priors) or own.priors
    rows = choose_rows(
        methods, priors, own.gamma, ablations, sweeps, sorted(map(int, budgets)), own.scores_fresh
    )
    served = served_rows(protocol, chosen, rows)
    protocol = continued(out, protocol)
    materials = Materials(protocol, chosen, data, cache, device)
    check_unchanged(out, {task.name: materials.digest(task) for task in chosen})
    with claimed(out, protocol):
        diverged = fill_cells(out, materials, chosen, served, seeds, overwrite)
        table = write_results(out, protocol)
    if diverged:
        raise RunError(f"The table in {out} is written, but lacks these: {listed(diverged, 3)}")
    return table


def _several(values: Any) -> list[Any]:
    return [values] if isinstance(values, str) or callable(values) else list(values or ())


def _tasks(suite: str, offered: Sequence[Task], names: Sequence[str]) -> list[Task]:
    known = {task.name.lower(): task for task in offered}
    for name in names:
        if name.lower() not in known:
            hint = suggestion(name, (task.name for task in known.values()))
            raise InputError(f"{suite} has no task '{name}'. {hint}")
    wanted = {name.lower() for name in names} or known
    return [task for name, task in known.items() if name in wanted]
