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
    """Run a suite's table, write it to the folder `out`, and return results.csv.

    Cells that `out` holds already are kept, unless `overwrite` is given. A method is a name with
    any settings, as `"es,gamma=0.5"`, or a function. `priors` are oracle priors: `"none"`,
    `"BR"`, or `"UB(σ)"`. `labels` adds a row for each budget, in which the true labels stand in for
    a user, and the images that got one are not scored. `field` and `stress` also measure two
    baselines: `bn`, and `probe`, which is logistic regression on the guide's features.
    """
    if suite.lower() not in SUITES:
        raise InputError(f"The suite '{suite}' is unknown. {suggestion(suite, SUITES)}")
    suite, data, out = suite.lower(), Path(data), Path(out)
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
