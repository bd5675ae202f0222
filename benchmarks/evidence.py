"""How `auto`'s thresholds on the evidence fare on data that they were not chosen on.

Each case is a source model and a cut of a target. It is scored by the accuracy of the labels that
each step would teach, so nothing is trained. For each data set in turn, the thresholds are chosen
on all others: those with the fewest losses, and among them the largest mean gain.

WORK may be the --cache of `fieldfit bench`, whose source models and features it then shares.
"""

from collections.abc import Iterator
from itertools import permutations, product
from pathlib import Path

import pandas as pd
from harness import Bench
from torch import Tensor

from fieldfit._bench.materials import Materials
from fieldfit._bench.pairs import pair_tasks
from fieldfit._bench.protocol import Protocol
from fieldfit._bench.shapes import _places
from fieldfit._bench.suites import SUITES, Task
from fieldfit._core.contracts import Outputs
from fieldfit._core.options import InferenceOptions
from fieldfit._core.validation import dumped, validated
from fieldfit._features.guide import DEFAULT_GUIDE, Guides
from fieldfit._methods.auto.consensus import Consensus
from fieldfit._methods.auto.evidence import DecisionThresholds, Evidence, measure_evidence
from fieldfit._methods.auto.guidance import guide_trust, joint_space
from fieldfit._methods.auto.neighbours import originals
from fieldfit._models.splitting import Split
from fieldfit._tasks.classification.labels import LabelledImages
from fieldfit._tasks.registry import place_model

MOST_IMAGES, LOSS = 1000, -2
SIDES = "source", "target"
GRID = [
    DecisionThresholds(*values)
    for values in product(
        (0.3, 0.4, 0.5, 0.6, 0.7),
        (0.85, 0.9, 0.95, 0.98),
        (0.7, 0.8, 0.9),
        (0.5, 0.6, 0.7, 0.8),
        (0.3, 0.4, 0.5),
    )
]


def further_pairs(data: Path, folder: Path) -> Path:
    """Each field pair reversed, and one whose classes cut across its groups: which camera?"""
    links = {}
    for name, (side, other) in product(("blood", "plants", "waste"), permutations(SIDES)):
        links[f"{name}-reversed/{side}"] = data / "field" / name / other
    for camera in ("dslr", "webcam"):
        for number, kind in enumerate(sorted((data / "office31" / camera / "images").iterdir())):
            side = SIDES[number % 2]
            links |= {f"camera/{side}/{camera}/{kind.name}-{f.name}": f for f in kind.iterdir()}
    for link, original in links.items():
        (folder / link).parent.mkdir(parents=True, exist_ok=True)
        if not (folder / link).exists():
            (folder / link).symlink_to(original.absolute())
    return folder


def tasks(data: Path, work: Path) -> Iterator[tuple[str, Materials, Task]]:
    """Each with the name of its data set."""
    further = further_pairs(data, work / "pairs")
    stress = [task for task in SUITES["stress"].tasks if task.shape == "held-out"]
    for protocol, chosen, folder in [
        (Protocol("office31", "resnet50.a1_in1k", True), SUITES["office31"].tasks, data),
        (Protocol("stress", None, True), stress, data),
        (Protocol("pacs", None, True), [t for t in SUITES["pacs"].tasks if t.name == "P-S"], data),
        (Protocol("digits", own_schedule=True), SUITES["digits"].tasks[1:], data),
        (Protocol("field", None, True), pair_tasks(data), data),
        (Protocol("field", None, True), [t for t in pair_tasks(further) if not t.plain], further),
    ]:
        materials = Materials(protocol, chosen, folder, work, "auto")
        for task in chosen:
            names = {"field": task.name.partition("-")[0], "stress": "office31"}
            yield names.get(protocol.suite, protocol.suite), materials, task


def measure(materials: Materials, task: Task, seed: int) -> dict:
    model, frozen = materials.source_model(task, seed), materials.protocol.freeze_backbone
    kind, truth = place_model(model, InferenceOptions()), materials.test(task, seed)
    target = kind.read_labelled(model, truth, Split.FEATURES if frozen else Split.INPUT)
    outputs, labels = target.outputs(model), target.labels[:MOST_IMAGES]  # in a random order
    seen = Guides(model, kind, truth.listing)(DEFAULT_GUIDE)(range(len(labels))) if frozen else None
    domain = LabelledImages(truth.listing, labels.numpy(), truth.classes)
    cuts = {shape: _places(domain, shape, seed) for shape in ("skewed", "third", "100")}
    cuts["whole"] = range(len(labels))
    return {shape: case(outputs, seen, labels, sorted(cut)) for shape, cut in cuts.items()}


def case(outputs: Outputs, guide: Tensor | None, truth: Tensor, cut: list[int]) -> dict:
    """The evidence, and each step's gain in points."""
    source, own, truth = outputs.logits[cut].softmax(1), outputs.features[cut], truth[cut]
    distinct = originals(own if guide is None else guide[cut]).unique()
    own, guide = own[distinct], None if guide is None else guide[cut][distinct]
    trust = 0 if guide is None else guide_trust(guide, own, source[distinct])
    space = joint_space(own, guide, trust)
    found = measure_evidence(space, source[distinct])
    smoothed = Consensus(space, source[distinct]).smoothed()
    keep, smooth, consensus = (
        100 * float((labels == truth[distinct]).double().mean())
        for labels in (source[distinct].argmax(1), smoothed.argmax(1), found.labels)
    )
    gains = {"keep": 0, "smooth": smooth - keep, "consensus": consensus - keep}
    return {"evidence": dumped(found.evidence), **gains}


def compare(cases: pd.DataFrame) -> pd.DataFrame:
    """Each case's gain under each rule."""
    pairs = [(validated(Evidence, row["evidence"]), row) for row in cases.to_dict("records")]

    def gains(thresholds: DecisionThresholds) -> list[float]:
        return [row[evidence.step(least=thresholds)] for evidence, row in pairs]

    grid = pd.DataFrame({number: gains(thresholds) for number, thresholds in enumerate(GRID)})
    held_out = pd.Series(0.0, cases.index)
    for name, rows in cases.groupby("data"):
        others = grid.drop(rows.index)
        losses = (others < LOSS).groupby(cases["data"]).mean().mean()
        best = others.groupby(cases["data"]).mean().mean()[losses == losses.min()].idxmax()
        held_out[rows.index] = grid.loc[rows.index, best]
        print(f"Without {name}: {GRID[best]}")
    rules = {"left out": held_out, "shipped": gains(DecisionThresholds())}
    return cases[["data", "consensus", "smooth"]].assign(**rules)


def main() -> None:
    bench, rows = Bench(__doc__), []
    for (name, materials, task), seed in product(tasks(bench.data, bench.work), range(3)):
        if cell := bench.cell(f"evidence-{task.name}-{seed}", measure, materials, task, seed):
            rows += [each | {"data": name} for each in cell.values() if isinstance(each, dict)]
    gains = compare(pd.DataFrame(rows))
    by_data = pd.concat([gains, gains.assign(data="all")]).groupby("data")
    print(by_data.size(), by_data.mean().round(1), sep="\n")
    print("Losses:", by_data.agg(lambda each: (each < LOSS).sum()), sep="\n")
    print("Worst:", by_data.min().round(1), sep="\n")


if __name__ == "__main__":
    main()
