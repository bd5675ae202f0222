"""The teacher with one constant changed at a time, and with constants chosen without each pair.

It runs the shipped code on the arrays that `fieldfit bench field` keeps, so WORK should be that
command's --cache. Figures are accuracies on fresh images, from models trained without fieldfit.
"""

import sys
from contextlib import ExitStack
from itertools import product
from unittest.mock import patch

import pandas as pd
from harness import Bench

from fieldfit._bench.arrays import arrays_of, teacher_scores
from fieldfit._bench.materials import Materials
from fieldfit._bench.pairs import pair_tasks
from fieldfit._bench.protocol import TEACHER, Protocol, Row

# By the budget of labels. Each change either turns a part off, or halves or doubles a constant.
CHANGES = {
    0: {
        "no regression": {"CONTEXT": 0},
        "no clusters": {"CUT_EDGES": 1e-6},
        "clusters whatever their gaps": {"CUT_EDGES": 9},
        "no debiasing in the regression": {"BIAS": 0},
        "no rule for a dominant class": {"DOMINANT_SHARE": 2},
        "half CUT_EDGES": {"CUT_EDGES": 0.04},
        "double CONTEXT": {"CONTEXT": 4},
        "even GUIDE_SHARE": {"GUIDE_SHARE": 0.5},
    },
    10: {
        "no class offsets": {"OFFSET_VARIANCE": 0},
        "double LABEL_NOISE": {"LABEL_NOISE": 0.1},
        "even GUIDE_SHARE": {"GUIDE_SHARE": 0.5},
    },
}
CHANGES[50] = CHANGES[10]


def changing(values: dict[str, float]) -> ExitStack:
    """Modules import the constants by name."""
    stack = ExitStack()
    modules = [each for name, each in sys.modules.items() if name.startswith("fieldfit._teacher.")]
    for module, (name, value) in product(modules, values.items()):
        if hasattr(module, name):
            stack.enter_context(patch.object(module, name, value))
    return stack


def main() -> None:
    bench, rows = Bench(__doc__, seeds=3), []
    tasks = [task for task in pair_tasks(bench.data / "field") if task.name.endswith("-plain")]
    protocol = Protocol("field", scores_fresh=True)
    materials = Materials(protocol, tasks, bench.data / "field", bench.work, "auto")
    for task, seed in product(tasks, range(bench.arguments.seeds)):
        model = materials.source_model(task, seed)
        arrays = arrays_of(materials, task, Row(TEACHER, TEACHER), seed)
        for budget, changes in CHANGES.items():
            for name, values in ({"default": {}} | changes).items():
                with changing(values):
                    accuracy = teacher_scores(arrays, model, None, budget)["fresh_accuracy"]
                rows.append(
                    {"labels": budget, "change": name, "pair": task.name, "value": accuracy}
                )
    for budget, own in pd.DataFrame(rows).groupby("labels"):
        table = 100 * own.pivot_table("value", "change", "pair", sort=False)
        best = {pair: table.drop(columns=pair).mean(axis=1).idxmax() for pair in table}
        table.loc["the best on the other pairs"] = [table.loc[best[pair], pair] for pair in table]
        print(
            f"{budget} labels", table.assign(mean=table.mean(axis=1)).round(1).to_string(), sep="\n"
        )


if __name__ == "__main__":
    main()
