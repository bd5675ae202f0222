"""The work of `bench`, once its options are accepted."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path

from pandas import DataFrame

from fieldfit._bench.cells import measure
from fieldfit._bench.folder import cell_file, stored_cells
from fieldfit._bench.materials import Materials
from fieldfit._bench.plots import draw_plots, is_main_row
from fieldfit._bench.protocol import Protocol
from fieldfit._bench.rows import Row
from fieldfit._bench.suites import SUITES, Task
from fieldfit._bench.tables import markdown, summarise
from fieldfit._core.files import atomic_file, write_json
from fieldfit._core.progress import log
from fieldfit._core.tables import write_table
from fieldfit._data.feature_store import sharing_features
from fieldfit._engine.history import Diverged


def fill_cells(
    out: Path,
    materials: Materials,
    tasks: Sequence[Task],
    rows: Sequence[Row],
    seeds: Sequence[int],
    overwrite: bool,
) -> list[str]:
    """A cell that diverges does not hold up the others. Their messages are returned."""
    cells, diverged = list(product(seeds, tasks, rows)), []
    materials.cache.mkdir(parents=True, exist_ok=True)
    with sharing_features(materials.cache / "features.db"):
        for done, (seed, task, row) in enumerate(cells, start=1):
            file = cell_file(out, task.name, row.label, row.prior, seed)
            if file.exists() and not overwrite:
                continue
            name = f"{task.name}, {row.label}, oracle prior {row.prior}, seed {seed}"
            first = (task, seed) == (tasks[0], min(seeds))
            pictured = first and is_main_row(row.label, row.prior)
            try:
                write_json(file, cell := measure(materials, task, row, seed, pictured))
            except Diverged as error:
                diverged.append(f"{name}: {error}")
                continue
            score = 100 * cell.get("miou", cell["accuracy"])
            log.info("Cell %d of %d: %s: %.1f%%", done, len(cells), name, score)
    return diverged


def write_results(out: Path, protocol: Protocol) -> DataFrame:
    """Of all cells in the folder, those of earlier calls too."""
    cells = stored_cells(out)
    table = summarise(cells, protocol.suite)
    write_table(table.round(4).rename(columns={"prior": "oracle_prior"}), out / "results.csv")
    with atomic_file(out / "results.md") as scratch:
        scratch.write_text(markdown(table, cells, protocol), encoding="utf-8")
    draw_plots(out, cells, table, SUITES[protocol.suite].gamma)
    return table.rename(columns={"prior": "oracle_prior"})
