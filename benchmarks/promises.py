"""How often `evaluate`'s intervals and threshold hold, on sheets drawn from real predictions.

A site is a whole target, and a sheet is drawn from it with replacement. Also, how far a plain
softmax of a run's logits lies from its confidences.
"""

from pathlib import Path

import numpy as np
from harness import Bench
from months import MOST_IMAGES, PAIRS

import fieldfit
from fieldfit._assess.confidence import top_class
from fieldfit._assess.intervals import accuracy_interval, paired_difference, precise_threshold
from fieldfit._core.options import InferenceOptions
from fieldfit._models.model import readout_of
from fieldfit._models.splitting import Split
from fieldfit._tasks.classification.labels import list_labelled, subset
from fieldfit._tasks.registry import place_model

DRAWS, SHEETS, PRECISIONS = 1000, (50, 200, 800), (0.8, 0.9, 0.95)


def site(bench: Bench, pair: str) -> dict:
    source, target = PAIRS[pair]
    model = fieldfit.load(bench.model(source))
    whole = list_labelled(bench.images(target), model.classes)
    images = subset(whole, np.random.default_rng(0).permutation(len(whole.labels))[:MOST_IMAGES])
    run = fieldfit.adapt(model, images.listing, train="head")
    table, truth = run.predictions, run.predictions["path"].map(lambda p: Path(p).parent.name)
    domain = place_model(run.model, InferenceOptions()).read(
        run.model, images.listing, Split.FEATURES
    )
    logits = domain.outputs(run.model).logits
    gaps = (logits.softmax(1).amax(1) - top_class(logits, readout_of(run.model)).confidence).abs()
    return {
        "temperature": float(readout_of(run.model).temperature),
        "median gap": float(gaps.median()),
        "95% of gaps": float(gaps.quantile(0.95)),
        "largest gap": float(gaps.max()),
        "confidence": table["confidence"].tolist(),
        "right": (table["label"] == truth).tolist(),
        "source right": (table["source_label"] == truth).tolist(),
    }


def promises(found: dict, size: int) -> dict:
    confidence, right, other = (np.array(found[k]) for k in ("confidence", "right", "source right"))
    sheets = np.random.default_rng(0).integers(len(right), size=(DRAWS, size))
    own = np.array([accuracy_interval(right[rows].sum(), size) for rows in sheets])
    paired = np.array([paired_difference(right[rows], other[rows])["interval"] for rows in sheets])
    result = {
        name: float(((bounds[:, 0] <= true) & (true <= bounds[:, 1])).mean())
        for name, bounds, true in (
            ("interval", own, right.mean()),
            ("difference", paired, right.mean() - other.mean()),
        )
    }
    running = right[np.argsort(-confidence)].cumsum() / np.arange(1, len(right) + 1)
    for precision in PRECISIONS:
        chosen = (precise_threshold(confidence[r], right[r], precision, 0.95) for r in sheets)
        kept = [confidence >= (each["min_confidence"] or np.inf) for each in chosen]
        held = [not rows.any() or right[rows].mean() >= precision for rows in kept]
        best = (1 + np.flatnonzero(running >= precision).max(initial=-1)) / len(right)
        result |= {f"holds {precision}": np.mean(held), f"keeps {precision}": np.mean(kept)}
        result[f"could keep {precision}"] = float(best)
    return result


def main() -> None:
    bench = Bench(__doc__)
    for pair in PAIRS:
        if found := bench.cell(f"promises-{pair}", site, bench, pair):
            for size in SHEETS:
                bench.cell(f"promises-{pair}-{size}", promises, found, size)


if __name__ == "__main__":
    main()
