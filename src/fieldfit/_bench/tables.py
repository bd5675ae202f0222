"""From cells to means and spreads over seeds, beside the published figures."""

import re
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any

import pandas as pd
from pandas import DataFrame

from fieldfit._assess.verdict import BETTER
from fieldfit._bench.protocol import NO_PRIOR, SOURCE, Protocol
from fieldfit._bench.suites import MEAN, SUITES
from fieldfit._methods.registry import METHODS

_ROW = ["method", "prior"]
_PERCENTAGES = {
    "miou": "mIoU",
    "accuracy": "Accuracy",
    "fresh_accuracy": "Accuracy on fresh images",
    "balanced_accuracy": "Per-class accuracy",
    "h_score": "H-score",
    "fresh_h_score": "H-score on fresh images",
    "auroc": "AUROC of the confidence against unknown images",
    "fresh_auroc": "AUROC on fresh images",
    "gain": "Gain over the run without labels, on the same images",
}
_LARGE_GAIN = 10
_OTHERS = {
    **{f"{m}_{r}": f"{m.upper()}, {r}" for m in ("ece", "nll") for r in ("p", "q", "own")},
    "fresh_ece": "ECE, own, fresh images",
    "seconds": "Seconds",
}


def summarise(cells: Sequence[Mapping[str, Any]], suite: str) -> DataFrame:
    """A row for each method, prior, task and metric. The task `mean` takes whole seeds only."""
    flat = [
        cell | {f"iou {k}": v for k, v in cell.get("iou", {}).items()} for cell in map(dict, cells)
    ]
    wide = DataFrame(flat)
    metrics = [c for c in wide if c in _PERCENTAGES or c in _OTHERS or c.startswith("iou ")]
    long = wide.melt([*_ROW, "task", "seed"], metrics, "metric").dropna().astype({"value": float})
    long.loc[~long["metric"].isin(list(_OTHERS)), "value"] *= 100
    names = [task.name for task in SUITES[suite].tasks] or sorted(set(wide["task"]))
    tasks = [name for name in names if name in set(wide["task"])]
    by_seed = long.groupby([*_ROW, "seed", "metric"])["value"].agg(value="mean", tasks="size")
    means = by_seed[by_seed["tasks"] == len(tasks)].reset_index().assign(task=MEAN)
    groups = pd.concat([long, means]).groupby([*_ROW, "task", "metric"])["value"]
    table = groups.agg(mean="mean", spread="std", seeds="size").reset_index()
    table = table.merge(_published(suite, tasks), how="left")
    places = {name: place for place, name in enumerate([SOURCE, *METHODS, *tasks, MEAN])}
    table["first"] = table["method"].map(lambda m: places.get(re.split("[ ,+]", m)[0], len(places)))
    table["guided"], table["last"] = table["prior"] != NO_PRIOR, table["task"].map(places)
    table["sigma"] = table["prior"].str.extract(r"\((.*)\)").astype(float)
    table[["plain", "budget"]] = split_budgets(table["method"])
    order = ["first", "plain", "guided", "sigma", "budget", "last"]
    columns = [*_ROW, "task", "metric", "mean", "spread", "seeds", "published"]
    return table.sort_values(order, kind="stable")[columns].reset_index(drop=True)


def split_budgets(methods: pd.Series) -> DataFrame:
    """Each row's name without its budget of labels, and that budget."""
    parts = methods.str.extract(r"^(?P<plain>.*?)(?:, (?P<budget>\d+) labels)?$")
    return parts.assign(budget=parts["budget"].fillna("0").astype(int))


def _published(suite: str, tasks: Sequence[str]) -> DataFrame:
    with files(__package__).joinpath("published.csv").open() as file:
        table = pd.read_csv(file)
    comparable = [*tasks, MEAN] if len(tasks) == len(SUITES[suite].tasks) else tasks
    table = table[(table["suite"] == suite) & table["task"].isin(comparable)]
    return table.drop(columns="suite").rename(columns={"value": "published"})


def markdown(table: DataFrame, cells: Sequence[Mapping[str, Any]], protocol: Protocol) -> str:
    schedule = "the papers'" if protocol.follows_papers else "fieldfit's own"
    frozen = "frozen " if protocol.freeze_backbone else ""
    cut = [(protocol.source_epochs, "source training"), (protocol.epochs, "adaptation")]
    notes = []
    if table["published"].notna().any():
        notes.append(" In brackets is the paper's figure, from its own backbone and schedule.")
    if (table["prior"] != NO_PRIOR).any():
        notes.append(" An oracle prior is made from the target's labels, except in `wrong-prior`.")
    if split_budgets(table["method"])["budget"].any():
        notes.append(" A row with labels scores only the images that got none.")
    if table["task"].str.endswith("-plain").any():
        notes.append(" A `-plain` task starts from a model that was fine-tuned without fieldfit.")
    parts = [
        f"# {protocol.suite}",
        f"Backbone: {frozen}{_text(protocol.arch or SUITES[protocol.suite].arch)}. Schedule: "
        f"{schedule}{''.join(f', with epochs of {what} set to {n}' for n, what in cut if n)}. "
        "Figures are means ± standard deviations over seeds." + "".join(notes),
    ]
    for metric, title in _PERCENTAGES.items():
        if len(rows := table[table["metric"] == metric]):
            parts += [f"## {title}, %", _grid(rows, "task")]
    by_class = table[table["metric"].str.startswith("iou ") & (table["task"] != MEAN)]
    for task, rows in by_class.groupby("task", sort=False):
        parts += [
            f"## IoU on {task}, %",
            _grid(rows.assign(metric=rows["metric"].str[4:]), "metric"),
        ]
    rest = table[table["metric"].isin(list(_OTHERS)) & (table["task"] == MEAN)]
    parts += [
        "## Calibration and time, as means over the tasks",
        "p is the softmax, q the calibrated softmax, and own the read-out that the run returns.",
        _grid(rest.assign(metric=rest["metric"].map(_OTHERS)), "metric", digits=3),
    ]
    if verdicts := _verdicts(cells, protocol.task.metric[0]):
        parts += [
            "## Harm, and the verdict",
            "A run is one task with one seed. Its change is in points from its source model; where "
            "fresh images are scored too, the worst change takes them in.",
            verdicts,
        ]
    return "\n\n".join(parts) + "\n"


def _verdicts(cells: Sequence[Mapping[str, Any]], metric: str) -> str:
    runs = DataFrame(list(cells)).set_index(["task", "seed"])
    if "verdict" not in runs:
        return ""
    scores = [name for name in (metric, f"fresh_{metric}") if name in runs]
    source, runs = runs[runs["method"] == SOURCE], runs[runs["method"] != SOURCE]
    changes = 100 * (runs[scores] - source[scores].reindex(runs.index).to_numpy())
    if "source_accuracy" in runs:  # with labels, both models are scored on the other images
        changes[metric] = (
            (100 * (runs[metric] - runs["source_accuracy"]))
            .where(runs["source_accuracy"].notna(), changes[metric].to_numpy())
            .to_numpy()
        )
    runs = runs.assign(change=changes.iloc[:, 0], worst=changes.min(axis=1))
    lines = [["Method", "Oracle prior", "Runs", "Worst change", "`better`, of runs that lost"]]
    lines[0].append(f"`better`, of runs that gained {_LARGE_GAIN} or more")
    for (method, prior), own in runs.groupby(_ROW):
        groups = own[own["change"] < 0], own[own["change"].round(6) >= _LARGE_GAIN]
        counts = (f"{(each['verdict'] == BETTER).sum()} of {len(each)}" for each in groups)
        lines.append([_text(method), prior, str(len(own)), f"{own['worst'].min():+.1f}", *counts])
    return _table(lines)


def _grid(rows: DataFrame, across: str, digits: int = 1) -> str:
    columns = sorted(rows[across].unique(), key=lambda name: name == MEAN)
    lines = [["Method", "Oracle prior", "Seeds", *map(_text, columns)]]
    for (method, prior), row in rows.groupby(_ROW, sort=False):
        figures = {getattr(each, across): _figure(each, digits) for each in row.itertuples()}
        seeds = " to ".join(map(str, sorted({row["seeds"].min(), row["seeds"].max()})))
        lines.append([_text(method), prior, seeds, *(figures.get(name, "") for name in columns)])
    return _table(lines)


def _table(lines: Sequence[Sequence[str]]) -> str:
    header, *rows = lines
    return "\n".join(f"| {' | '.join(line)} |" for line in (header, ["---"] * len(header), *rows))


def _figure(entry: Any, digits: int) -> str:
    digits = 1 if entry.metric == _OTHERS["seconds"] else digits
    spread = "" if pd.isna(entry.spread) else f" ± {entry.spread:.{digits}f}"
    published = "" if pd.isna(entry.published) else f" ({entry.published:g})"
    return f"{entry.mean:.{digits}f}{spread}{published}"


def _text(name: str) -> str:
    return re.sub(r"([\\|<*`\[$])", r"\\\1", name)
