"""Measure the tables of the manual with `fieldfit bench`, and write them into its pages.

DATA holds field/, camvid/ and office31/. Finished cells stay in WORK, so the script resumes.
"""

import argparse
import re
import shutil
from pathlib import Path

import pandas as pd
from mask_pairs import write_pairs, write_unshifted

import fieldfit
from fieldfit._features.store import sharing_features

DOCS = Path(__file__).parents[1] / "docs"
PLAIN = [f"{pair}-plain" for pair in ("blood", "plants", "signs", "solar", "steel", "waste")]
FROZEN = {"arch": "resnet50.a1_in1k", "freeze_backbone": True}
SUMMARY = {"balanced_accuracy": "balanced", "ece": "ECE"}


def own(data: Path, work: Path, **shared: object) -> None:
    fieldfit.bench(
        "field",
        data=data / "field",
        tasks=PLAIN,
        methods=["auto"],
        labels=[50],
        seeds=[0],
        **shared,
    )


def teacher(data: Path, work: Path, **shared: object) -> None:
    tasks = [*PLAIN, "solar-plain-rare"]
    fieldfit.bench(
        "field",
        data=data / "field",
        tasks=tasks,
        methods=["auto-teacher"],
        labels=[25, 50],
        **shared,
    )


def office(data: Path, work: Path, **shared: object) -> None:
    methods = ["auto"]
    fieldfit.bench("office31", data=data, methods=methods, priors=["none"], **FROZEN, **shared)


def _mask_pairs(data: Path, work: Path) -> Path:
    if not (pairs := work / "mask-pairs").exists():
        write_pairs(data, pairs)
    return pairs


def masks(data: Path, work: Path, **shared: object) -> None:
    tasks = [f"{pair}-own" for pair in ("cells", "cracks", "dusk", "outlines", "roads")]
    pairs, methods = _mask_pairs(data, work), ["auto", "fine-tuning"]
    fieldfit.bench(
        "field", data=pairs, tasks=tasks, methods=methods, labels=[5], seeds=[0, 1], **shared
    )


def sources(data: Path, work: Path, **shared: object) -> None:
    tasks = [f"{pair}-own" for pair in ("cells", "dusk", "outlines", "roads")]
    pairs, methods = _mask_pairs(data, work), ["auto", "auto+source", "cbst", "cbst-ebm"]
    fieldfit.bench("field", data=pairs, tasks=tasks, methods=methods, seeds=[0], **shared)


def unshifted(data: Path, work: Path, **shared: object) -> None:
    if not (pair := work / "holdout").exists():
        write_unshifted(data, _mask_pairs(data, work), pair)
    fieldfit.bench("field", data=pair, methods=["auto"], seeds=[0], **shared)


def monitoring(data: Path, work: Path, **shared: object) -> None:
    tasks = ["solar", "steel", "signs-unknown", "steel-unknown", "waste-unknown"]
    fieldfit.bench(
        "monitoring", data=data / "field", tasks=tasks, freeze_backbone=True, seeds=[0], **shared
    )


def sites(data: Path, work: Path, **shared: object) -> None:
    """The model is from amazon, the first site is webcam, and the second is dslr."""
    amazon, webcam, dslr = (
        data / "office31" / name / "images" for name in ("amazon", "webcam", "dslr")
    )
    if not (pairs := work / "site-pairs").exists():
        with sharing_features(shared["cache"]):
            model = fieldfit.train(amazon, out=pairs / "original/model", **FROZEN)
            first = fieldfit.adapt(
                model,
                webcam,
                out=work / "webcam",
                ask=lambda path: Path(path).parent.name,
                freeze_backbone=True,
            )
        shutil.copytree(first.path / "model", pairs / "first-run/model")
        for start in ("original", "first-run"):
            (pairs / start / "target").symlink_to(dslr.absolute())
    fieldfit.bench(
        "field", data=pairs, methods=["auto"], labels=[25], freeze_backbone=True, **shared
    )


# Each one's measuring function, main score, and whether it has a mean over its tasks.
TABLES = {
    own: ("fresh_accuracy", True),
    teacher: ("fresh_accuracy", True),
    office: ("accuracy", True),
    masks: ("fresh_miou", True),
    sources: ("fresh_miou", False),
    unshifted: ("fresh_miou", False),
    sites: ("fresh_accuracy", False),
    monitoring: (None, False),
}


def markdown(results: pd.DataFrame, metric: str | None, with_mean: bool) -> str:
    if metric is None:
        rows = results.assign(
            method=results["metric"], task=results["task"].str.removesuffix("-unknown")
        )
    else:
        oracle = (results["oracle_prior"] != "none").map({True: ", oracle prior", False: ""})
        results = results.assign(method=results["method"] + oracle)
        results = results[
            ~results["task"].str.endswith("-rare") & (with_mean | (results["task"] != "mean"))
        ]
        rows = results[results["metric"] == metric]
        names = {
            f"fresh_{name}": shown for name, shown in SUMMARY.items() if metric == "fresh_accuracy"
        }
        others = results[(results["task"] == "mean") & results["metric"].isin(names)]
        rows = pd.concat([rows, others.assign(task=others["metric"].map(names))])
    rows = rows.assign(task=rows["task"].str.replace("-(plain|own)$", "", regex=True))
    rows = rows.assign(
        cell=[
            f"{x:.{2 if t == 'ECE' else 1}f}"
            for x, t in zip(rows["mean"], rows["task"], strict=True)
        ]
    )
    table = rows.pivot_table("cell", "method", "task", aggfunc="first", sort=False).fillna("")
    lines = [["", *table], ["---"] * (1 + table.shape[1]), *table.reset_index().to_numpy()]
    return "".join(f"|{'|'.join(line)}|\n" for line in lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--measure", nargs="*", help="the tables to measure (default: all)")
    options = parser.parse_args()
    for measure, shape in TABLES.items():
        out = options.work / (name := measure.__name__)
        if options.measure is None or name in options.measure:
            measure(options.data, options.work, out=out, cache=options.work / "cache")
        for page in DOCS.rglob("*.md") if (out / "results.csv").exists() else ():
            table, text = (
                markdown(pd.read_csv(out / "results.csv"), *shape),
                page.read_text("utf-8"),
            )
            page.write_text(
                re.sub(rf"(<!-- {name} -->\n)(\|.*\n)*", rf"\g<1>{table}", text), "utf-8"
            )
