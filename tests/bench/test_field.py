import itertools
import json
import shutil
from functools import partial

import numpy as np
import pandas as pd
import pytest
import timm
from support import save, write_scenes

import fieldfit
from fieldfit._bench import domains, running
from fieldfit._bench.shapes import adapted_and_fresh, shaped
from fieldfit._bench.suites import UNSHIFTED_SHAPES
from fieldfit._tasks.classification.labels import list_labelled

QUICK = {"source_epochs": 1, "epochs": 1, "seeds": [0], "methods": ["shot"]}


@pytest.fixture
def pair(digits, tmp_path):
    folder = tmp_path / "pairs" / "line b"
    shutil.copytree(digits / "few", folder / "Source")
    for digit in "37":
        shutil.copytree(digits / "target" / digit, folder / "target" / digit)
    return folder


def test_a_users_own_model_is_scored_on_adapted_and_on_fresh_images(
    pair, digit_model, tmp_path, monkeypatch
):
    shutil.rmtree(pair / "Source")
    shutil.copytree(digit_model, pair / "model")
    seen = []

    def adapt(model, images, **options):
        seen.extend(images.names)
        return fieldfit.adapt(model, images, **options)

    monkeypatch.setattr(running, "adapt", adapt)
    table = fieldfit.bench("field", data=pair.parent, out=tmp_path / "table", **QUICK)
    said = fieldfit.predict(digit_model, pair / "target")
    right, adapted = said["label"] == said["path"].str[0], said["path"].isin(seen)
    assert adapted.mean() == pytest.approx(0.7, abs=0.02)
    figures = table.query("method == 'source' and task != 'mean'").set_index("metric")["mean"]
    assert figures["accuracy"] == pytest.approx(100 * right[adapted].mean())
    assert figures["fresh_accuracy"] == pytest.approx(100 * right[~adapted].mean())
    assert "Harm, and the verdict" in (tmp_path / "table/results.md").read_text()


def test_a_pair_gives_all_kinds_of_model_and_may_show_one_class(pair, tmp_path, monkeypatch):
    create = timm.create_model
    monkeypatch.setattr(
        timm, "create_model", lambda name, pretrained=False, **o: create("test_resnet", **o)
    )
    shutil.rmtree(pair / "target" / "7")
    table = fieldfit.bench("field", data=pair, out=tmp_path / "table", arch="lenet", **QUICK)
    assert set(table["task"]) == {"line b", "line b-plain", "line b-long", "line b-no-bn", "mean"}
    models = (tmp_path / "table/cache/models").iterdir()
    assert sorted((each / "fieldfit.json").exists() for each in models) == [False] * 3 + [True]
    assert (
        "## `-plain` models: accuracy"
        in (tmp_path / "table/results.md").read_text().split("\n\n")[2]
    )


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda pair: shutil.rmtree(pair / "target"), "has no folder target"),
        (lambda pair: (pair / "target/7").rename(pair / "target/seven"), "'seven', which .* lacks"),
        (shutil.rmtree, "holds no pair"),
    ],
)
def test_a_broken_pair_is_refused_before_any_work(pair, tmp_path, spoil, message):
    spoil(pair)
    with pytest.raises(fieldfit.InputError, match=message):
        fieldfit.bench("field", data=pair.parent, out=tmp_path / "table", **QUICK)
    assert not (tmp_path / "table").exists()


def test_a_table_is_not_continued_on_changed_files(pair, digit_model, tmp_path):
    shutil.copytree(digit_model, pair / "model")
    options = QUICK | {"data": pair, "out": tmp_path / "table", "tasks": ["line b-own"]}
    bench = partial(fieldfit.bench, "field", **options)
    first = bench()
    (pair / "target/.DS_Store").write_text("no image")
    assert bench().equals(first)
    relabelled = min((pair / "target/7").iterdir())
    relabelled.rename(pair / "target/3" / relabelled.name)
    with pytest.raises(fieldfit.InputError, match="other images, labels or weights"):
        bench(methods=["es"])


def test_unshifted_targets_share_no_image_with_the_source_or_the_fresh_ones(digits):
    domain = list_labelled(digits / "source", None)
    source, counts = set(shaped(domain, "kept", 0).listing.names), {}
    for shape in UNSHIFTED_SHAPES:
        target, fresh = adapted_and_fresh(domain, shape, 0, with_fresh=True)
        names = [*source, *target.listing.names, *fresh.listing.names]
        assert len(set(names)) == len(names)
        counts[shape] = np.unique(target.labels, return_counts=True)[1]
    assert (len(counts["one-class"]), counts["5"].sum()) == (1, 5)
    assert counts["97-3"].max() / counts["97-3"].sum() == pytest.approx(0.97, abs=0.01)
    assert counts["duplicates"].max() / counts["duplicates"].sum() > 0.9


def test_a_stress_table_begun_without_fresh_images_goes_on_without(digits, tmp_path):
    for domain in ("amazon", "webcam"):
        shutil.copytree(digits / "few", tmp_path / "data" / domain)
    options = QUICK | {"arch": "lenet", "data": tmp_path / "data", "out": tmp_path / "table"}
    bench = partial(fieldfit.bench, "stress", **options)
    bench(tasks=["third"])
    description = tmp_path / "table/bench.json"
    stored = json.loads(description.read_text())
    del stored["scores_fresh"]
    description.write_text(json.dumps(stored))
    metrics = bench(tasks=["skewed"]).groupby("task")["metric"].agg(set)
    assert "fresh_accuracy" in metrics["third"] - metrics["skewed"]


def test_a_budget_of_labels_is_spent_as_asked_and_is_not_scored(
    pair, digit_model, tmp_path, monkeypatch
):
    shutil.rmtree(pair / "Source")
    shutil.copytree(digit_model, pair / "model")
    runs, numbers = {}, itertools.count()

    def adapt(model, images, **options):
        run = fieldfit.adapt(model, images, **options, out=tmp_path / f"run-{next(numbers)}")
        if options["method"] == "auto":
            taught = pd.read_csv(run.path / "labels.csv", dtype=str) if "ask" in options else None
            labels = {} if taught is None else dict(taught.to_numpy())
            runs[len(labels)] = run, labels
        return run

    monkeypatch.setattr(running, "adapt", adapt)
    options = QUICK | {"methods": ["auto"], "labels": [60, 10]}
    table = fieldfit.bench("field", data=pair, out=tmp_path / "table", **options)
    assert sorted(runs) == [0, 10, 60]
    assert list(table["method"].unique())[1:] == [
        "auto",
        "auto, 10 labels",
        "auto, 60 labels",
        "bn",
    ]
    run, labels = runs[60]
    assert all(label == path[0] for path, label in labels.items())
    rest = run.predictions[~run.predictions["path"].isin(list(labels))]
    figures = table.query("method == 'auto, 60 labels' and task == 'mean'").set_index("metric")
    assert figures["mean"]["accuracy"] == pytest.approx(
        100 * (rest["label"] == rest["path"].str[0]).mean()
    )
    assert (tmp_path / "table/labels.png").exists()


def test_the_teacher_and_the_probe_are_measured_on_arrays_that_are_kept(
    pair, digit_model, guide, tmp_path, monkeypatch
):
    shutil.rmtree(pair / "Source")
    shutil.copytree(digit_model, pair / "model")
    methods = ["auto-teacher", f"probe,guide={guide}", "auto,train=last"]
    options = QUICK | {"data": pair, "cache": tmp_path / "cache", "labels": [20]}
    table = fieldfit.bench("field", out=tmp_path / "table", **options | {"methods": methods})
    figures = table.query("task == 'mean' and metric == 'fresh_accuracy'").set_index("method")[
        "mean"
    ]
    assert figures["auto-teacher, 20 labels"] > max(90, figures["source"] + 10)
    assert figures[f"probe,guide={guide}, 20 labels"] > 30  # its weights are random
    assert {"bn", "auto,train=last, 20 labels"} < set(figures.index)

    monkeypatch.setattr("fieldfit._bench.arrays.embed", None)
    again = fieldfit.bench("field", out=tmp_path / "again", **options | {"methods": methods[:1]})
    rows = "method.str.startswith('auto-teacher')"
    assert again.query(rows)["mean"].tolist() == table.query(rows)["mean"].tolist()


def test_unknown_images_join_the_same_cut_of_the_target(pair, digits, digit_model, tmp_path):
    shutil.rmtree(pair / "Source")
    shutil.copytree(digit_model, pair / "model")
    shutil.copytree(digits / "few", pair / "target-unknown")
    table = fieldfit.bench("field", data=pair, out=tmp_path / "table", labels=[10], **QUICK)
    figures = table.query("method == 'source'").pivot(index="metric", columns="task", values="mean")
    alone, mixed = figures["line b-own"], figures["line b-own-unknown"]
    assert alone[["accuracy", "fresh_accuracy"]].equals(mixed[["accuracy", "fresh_accuracy"]])
    assert np.isnan(alone["auroc"])
    assert mixed[["auroc", "h_score", "fresh_auroc"]].between(0, 100).all()


def test_the_open_office_has_ten_shared_classes_and_the_last_eleven_others(tmp_path):
    others = [f"other {number:02}" for number in range(21)]
    for name in (*domains._SHARED_WITH_CALTECH, *others):
        save(tmp_path / "dslr" / name / "a.png", np.zeros((8, 8), np.uint8))
    shared, unknown = (
        domains.open_set_office(tmp_path, f"dslr/{p}") for p in ("shared", "unknown")
    )
    assert shared.classes[:2] == ("back_pack", "bike")
    assert [name.split("/")[0] for name in shared.listing.names] == list(shared.classes)
    assert unknown.listing.names == [f"{name}/a.png" for name in others[10:]]


def test_a_pair_with_masks_stands_beside_one_with_classes(
    pair, digit_model, segmenter, scenes, tmp_path
):
    shutil.rmtree(pair / "Source")
    shutil.copytree(digit_model, pair / "model")
    write_scenes(pair.with_name("dusk") / "target", 16, seed=1, light=(0.5, 0.35, 0.3))
    shutil.copytree(segmenter, pair.with_name("dusk") / "model")
    options = {"data": pair.parent, "seeds": [0], "epochs": 1, "methods": ["shot", "bn"]}
    table = fieldfit.bench("field", out=tmp_path / "table", labels=[5], **options)
    figures = table.set_index(["task", "method", "metric"])["mean"]
    assert set(table.query("task == 'dusk-own'")["method"]) == {"source", "bn", "bn, 5 labels"}
    assert (
        figures["dusk-own", "bn", "fresh_miou"] > figures["dusk-own", "source", "fresh_miou"] + 10
    )
    assert figures["mean", "bn", "miou"] == figures["dusk-own", "bn", "miou"]
    assert figures["mean", "shot", "accuracy"] == figures["line b-own", "shot", "accuracy"]
    frozen = fieldfit.bench("field", out=tmp_path / "frozen", freeze_backbone=True, **options)
    assert set(frozen["task"]) == {"line b-own", "mean"}


def test_monitoring_counts_broken_promises(pair, digit_model, tmp_path, monkeypatch):
    shutil.rmtree(pair / "Source")
    shutil.copytree(digit_model, pair / "model")
    monkeypatch.setattr("fieldfit._bench.monitoring._DRAWS", 20)
    table = fieldfit.bench("monitoring", data=pair, out=tmp_path / "table", seeds=[0])
    rates = table.set_index("metric")["mean"]
    assert (rates.filter(regex="alarms|miss|fail") <= 15).sum() == 6
    widths = rates.filter(like="width").tolist()
    assert widths[0] > widths[1] > 0
    with pytest.raises(fieldfit.InputError, match="other files"):
        fieldfit.bench("monitoring", data=pair, out=pair, seeds=[0])
