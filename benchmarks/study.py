"""The study of calibration and of the verdict: the default beside `shot`, on every study target.

It also counts the CamVid runs in WORK/camvid, where `fieldfit bench camvid` has written them, and
leaves WORK/predictions for check_simulation.py.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
from harness import Bench
from sklearn.metrics import roc_auc_score
from study_runs import TARGETS, StudyTarget

import fieldfit
from fieldfit._assess.confidence import PARTS, uncertainty_parts
from fieldfit._bench.running import stored_cells
from fieldfit._core.options import InferenceOptions
from fieldfit._models.model import readout_of
from fieldfit._models.splitting import Split
from fieldfit._tables import write_table
from fieldfit._tasks.registry import place_model

FEWEST_ERRORS = 5


def measure(bench: Bench, target: StudyTarget, default: bool) -> dict:
    options, truth = target.arguments(bench)
    method = None if default else "kshot" if "prior" in options else "shot"
    run = fieldfit.adapt(**options, method=method)
    name = f"{target.name}-{method or 'auto'}.csv"
    write_table(run.predictions, bench.work / "predictions" / name)
    true_names = np.array(truth.classes)[truth.labels]
    task = place_model(run.model, InferenceOptions())
    split = Split.FEATURES if options["freeze_backbone"] else Split.INPUT
    domain = task.read_labelled(run.model, truth, split)
    scores = domain.score(run.model)[0].summary()
    before = (run.predictions["source_label"] == true_names).mean()
    result = {"change": scores["accuracy"] - before, "ece": scores["ece"], "verdict": run.verdict}
    return result | error_finding(domain.outputs(run.model).logits, domain.labels, run.model)


def error_finding(logits: torch.Tensor, labels: torch.Tensor, model: fieldfit.Model) -> dict:
    wrong = logits.argmax(1) != labels
    if wrong.sum() < FEWEST_ERRORS:
        return {}
    first, second = readout_of(model).log_probabilities(logits.double()).topk(2).values.exp().T
    signals = dict(zip(PARTS, uncertainty_parts(logits, readout_of(model)).T, strict=True))
    signals |= {"confidence": -first, "margin": second - first}
    return {f"auroc {name}": float(roc_auc_score(wrong, each)) for name, each in signals.items()}


def camvid_runs(folder: Path) -> list[dict]:
    cells = stored_cells(folder)
    before = {c["task"]: c["miou"] for c in cells if c["method"] == "source"}
    return [
        {"data": "camvid", "method": c["method"], "verdict": c["verdict"], "ece": c["ece_own"]}
        | {"change": c["miou"] - before[c["task"]]}
        for c in cells
        if c["method"] != "source"
    ]


def main() -> None:
    bench, rows = Bench(__doc__), []
    for target in TARGETS:
        for method in ("auto", "shot"):
            if cell := bench.cell(
                f"study-{target.name}-{method}", measure, bench, target, method == "auto"
            ):
                rows.append(cell | {"data": target.name.partition("-")[0], "method": method})
    runs = pd.DataFrame(rows + camvid_runs(bench.work / "camvid"))
    runs = pd.concat([runs, runs.assign(data="all")], ignore_index=True)
    outcome = np.select(
        [runs["change"] < -0.02, runs["change"] >= 0.05], ["lost", "gained"], "level"
    )
    print(pd.crosstab([runs["data"], outcome], runs["verdict"]))
    compared = runs[runs["method"].isin(["auto", "shot"])]
    print(compared.pivot_table("ece", "data", "method").round(3))
    print(compared[compared["data"] == "all"].groupby("method").mean(numeric_only=True).T.round(3))


if __name__ == "__main__":
    main()
