"""From cells to means and spreads over seeds, beside the published figures."""

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from importlib.resources import files
from typing import Any

import pandas as pd
from pandas import DataFrame

from fieldfit._assess.verdict import BETTER, WORSE
from fieldfit._bench.protocol import NO_PRIOR, PROBE, SOURCE, TEACHER, Protocol
from fieldfit._bench.suites import MEAN, PLAIN_MODELS, SUITES
from fieldfit._methods.registry import METHODS

_ROW = ["method", "prior"]
_PERCENTAGES = {
    "fresh_miou": "mIoU on fresh frames",
    "miou": "mIoU",
    "fresh_accuracy": "Accuracy on fresh images",
    "fresh_balanced_accuracy": "Per-class accuracy on fresh images",
    "accuracy": "Accuracy",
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
    segmented = set(long["task"][long["metric"].eq("miou")])
    thinned = {name for name in tasks if name.endswith("-plain-rare")}  # or a pair counts twice
    of_masks = long["metric"].str.contains("iou")
    # Accuracies of pixels and of images make no mean together.
    means = [
        _means(long[of_masks], segmented),
        _means(long[~of_masks], {*tasks} - segmented - thinned or tasks),
    ]
    groups = pd.concat([long, *means]).groupby([*_ROW, "task", "metric"])["value"]
    table = groups.agg(mean="mean", spread="std", seeds="size").reset_index()
    table = table.merge(_published(suite, tasks), how="left")
    places = {
        name: place for place, name in enumerate([SOURCE, *METHODS, TEACHER, PROBE, *tasks, MEAN])
    }
    table["first"] = table["method"].map(lambda m: places.get(re.split("[ ,+]", m)[0], len(places)))
    table["guided"], table["last"] = table["prior"] != NO_PRIOR, table["task"].map(places)
    table["sigma"] = table["prior"].str.extract(r"\((.*)\)").astype(float)
    table[["plain", "budget"]] = split_budgets(table["method"])
    order = ["first", "plain", "guided", "sigma", "budget", "last"]
    columns = [*_ROW, "task", "metric", "mean", "spread", "seeds", "published"]
    return table.sort_values(order, kind="stable")[columns].reset_index(drop=True)


def _means(long: DataFrame, tasks: Collection[str]) -> DataFrame:
    rows = long[long["task"].isin(tasks)].groupby([*_ROW, "seed", "metric"])["value"]
    by_seed = rows.agg(value="mean", tasks="size")
    return by_seed[by_seed["tasks"] == len(tasks)].reset_index().assign(task=MEAN)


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
    if table["task"].str.endswith(tuple(f"-{kind}" for kind in PLAIN_MODELS)).any():
        notes.append(
            " A `-plain` task starts from a model that was fine-tuned without fieldfit. A `-long` "
            "one was trained three times as long, and a `-no-bn` one has no BatchNorm."
        )
    if table["method"].str.startswith(PROBE).any():
        notes.append(" `probe` is logistic regression on the guide's features, from random labels.")
    if SUITES[protocol.suite].scores_fresh and table["metric"].eq("miou").any():
        notes.append(" A pair with masks has a segmenter, and its accuracy is that of pixels.")
    parts = [
        f"# {protocol.suite}",
        f"Backbone: {frozen}{_text(protocol.arch or SUITES[protocol.suite].arch)}. Schedule: "
        f"{schedule}{''.join(f', with epochs of {what} set to {n}' for n, what in cut if n)}. "
        "Figures are means ± standard deviations over seeds." + "".join(notes),
    ]
    parts += _own_models(cells, protocol.suite)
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
    if verdicts := _verdicts(cells):
        parts += [
            "## Harm, and the verdict",
            "A run is one task with one seed. Its change is in points from its source model; where "
            "fresh images are scored too, the worst change takes them in.",
            verdicts,
        ]
    return "\n\n".join(parts) + "\n"


def _own_models(cells: Sequence[Mapping[str, Any]], suite: str) -> Iterator[str]:
    """What a user can expect: each kind of model that fieldfit did not train, on fresh images."""
    for ending in (f"-{kind}" for kind in ("own", *PLAIN_MODELS)):
        own = [c for c in cells if c["task"].endswith(ending) and "fresh_miou" not in c]
        table = summarise(own, suite) if own else DataFrame(columns=["metric"])
        for metric in ("fresh_accuracy", "fresh_balanced_accuracy"):
            if len(rows := table[table["metric"] == metric]):
                yield f"## `{ending}` models: {_PERCENTAGES[metric].lower()}, %"
                yield _grid(rows.assign(task=rows["task"].str.removesuffix(ending)), "task")


def _verdicts(cells: Sequence[Mapping[str, Any]]) -> str:
    def score(cell: Mapping[str, Any], prefix: str = "") -> float:
        return 100 * cell.get(f"{prefix}miou", cell.get(f"{prefix}accuracy", math.nan))

    sources = {(cell["task"], cell["seed"]): cell for cell in cells if cell["method"] == SOURCE}
    rows = []
    for cell in (cell for cell in cells if "verdict" in cell):
        source = sources.get((cell["task"], cell["seed"]), {})
        # With labels, both classifiers are scored on the other images.
        before = score(cell, "source_") if "source_accuracy" in cell else score(source)
        fresh = score(cell, "fresh_") - score(source, "fresh_")
        rows.append({**cell, "change": score(cell) - before, "fresh": fresh})
    if not rows:
        return ""
    lines = [["Method", "Oracle prior", "Runs", "Worst change", "`better`, of runs that lost"]]
    lines[0] += [
        f"`better`, of runs that gained {_LARGE_GAIN} or more",
        "`worse`, of runs that gained",
    ]
    for (method, prior), own in DataFrame(rows).groupby(_ROW):
        change, worst = own["change"].round(6), own[["change", "fresh"]].min(axis=None)
        groups = (change < 0, BETTER), (change >= _LARGE_GAIN, BETTER), (change > 0, WORSE)
        counts = (
            f"{(own['verdict'][runs] == said).sum()} of {runs.sum()}" for runs, said in groups
        )
        lines.append([_text(method), prior, str(len(own)), f"{worst:+.1f}", *counts])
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
