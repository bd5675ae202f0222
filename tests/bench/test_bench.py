import json
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat
from support import save, scene

import fieldfit
from fieldfit._bench import running
from fieldfit._bench.shapes import prior_options, shaped
from fieldfit._cli.main import run
from fieldfit._priors import read_prior
from fieldfit._tasks.classification.labels import list_labelled

QUICK = {"arch": "lenet", "source_epochs": 1, "epochs": 1, "seeds": [0]}


@pytest.fixture(scope="module")
def office(digits, tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    for domain, images in (("amazon", "source"), ("webcam", "few")):
        shutil.copytree(digits / images, folder / "office31" / domain / "images")
    return folder


def figure(table, method, task, metric="accuracy", prior="none"):
    chosen = table.set_index(["method", "oracle_prior", "task", "metric"])
    return chosen.loc[method, prior, task, metric]


def test_a_table_is_what_the_commands_give_and_resumes(office, tmp_path, monkeypatch):
    options = QUICK | {"tasks": ["a-w"], "methods": ["shot", "eks"], "own_schedule": True}
    options |= {"data": office, "out": tmp_path, "seeds": [0, 1], "priors": ["UB0.1", "br"]}
    table = fieldfit.bench("office31", **options)
    amazon, webcam = (office / "office31" / domain for domain in ("amazon", "webcam"))
    scores = []
    for seed in (0, 1):
        model = fieldfit.train(amazon, out=tmp_path / f"m{seed}", arch="lenet", epochs=1, seed=seed)
        adapted = fieldfit.adapt(model, webcam, method="shot", epochs=1, seed=seed).model
        scores.append(100 * fieldfit.evaluate(adapted, webcam)["accuracy"])
    shot = figure(table, "shot", "A-W")
    assert (shot["mean"], shot["spread"]) == pytest.approx(
        (np.mean(scores), np.std(scores, ddof=1))
    )
    assert figure(table, "eks", "A-W", prior="BR")["published"] > 90
    assert np.isnan(figure(table, "shot", "mean")["published"])  # one task is not the paper's mean
    assert (
        figure(table, "eks", "A-W", "ece_q", "BR")["mean"]
        == figure(table, "eks", "A-W", "ece_own", "BR")["mean"]
    )
    assert "| eks | UB(0.1) | 2 |" in (tmp_path / "results.md").read_text()
    assert {file.name for file in tmp_path.glob("*.png")} == {"reliability.png", "tsne.png"}

    monkeypatch.setattr(running, "measure", None)
    pd.testing.assert_frame_equal(fieldfit.bench("office31", **options), table)
    with pytest.raises(fieldfit.InputError, match="whose epochs is 1, not 2"):
        fieldfit.bench("office31", **options | {"epochs": 2})


def test_sweeps_ablations_and_a_users_method(office, tmp_path, capsys):
    (tmp_path / "mine.py").write_text(
        "from fieldfit.parts import *\n"
        "def plain(setup, *, weight=1.0):\n"
        "    terms = [cross_entropy_term(weight), cross_entropy_term(1, 'source')]\n"
        "    return Recipe(Centroids(setup.prior), terms)\n"
    )
    words = "bench stress --tasks 100 --seeds 0 --arch lenet --source-epochs 1 --epochs 1"
    words += " --sweeps --ablations --priors none --methods"
    places = ["--data", str(office), "--out", str(tmp_path / "table")]
    assert run([*words.split(), f"{tmp_path}/mine.py:plain,weight=2", *places]) == 0
    printed = capsys.readouterr().out
    for row in (
        "plain,weight=2 | none",
        "es,gamma=1.5 | none",
        "kshot | UB(2)",
        "eks with IM(p) | UB(0)",
    ):
        assert row in printed
    assert (tmp_path / "table/sweeps.png").exists()


def test_stress_targets_have_their_shapes(digits):
    domain = list_labelled(digits / "source", None)
    counts = {
        s: np.bincount(shaped(domain, s, 0).labels, minlength=10)
        for s in ("skewed", "third", "100")
    }
    assert 15 < counts["skewed"].max() / counts["skewed"].min() < 27
    assert ((counts["third"] > 0).sum(), counts["100"].sum()) == (3, 100)
    kept, held_out = (shaped(domain, shape, 1) for shape in ("kept", "held-out"))
    assert sorted([*kept.listing.names, *held_out.listing.names]) == sorted(domain.listing.names)
    assert [name[0] for name in kept.listing.names] == list(map(str, kept.labels))


def test_oracle_priors():
    counts, classes = np.array([10, 30, 0]), "abc"
    bounds = prior_options("UB(0.5)", counts, classes)
    prior = read_prior(bounds["prior"], classes, bounds["tolerance"])
    assert (prior.lower.tolist(), prior.upper.tolist()) == ([0.125, 0.375, 0], [0.375, 1, 0])
    ranks = prior_options("BR", counts, classes)["prior"]
    assert ranks == {"a": {"rank": 2}, "b": {"rank": 1}, "c": {"rank": 3}}


def write_idx(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    header = np.array([0x800 + array.ndim, *array.shape], ">u4")
    path.write_bytes(header.tobytes() + array.astype(np.uint8).tobytes())


def office_home(data, digits, _):
    for domain in ("Art", "Real World"):
        shutil.copytree(digits / "few", data / "OfficeHomeDataset_10072016" / domain)
    return "office-home", "A-R", 60


def pacs(data, digits, _):
    for domain in ("photo", "sketch"):
        shutil.copytree(digits / "few", data / "kfold" / domain)
    return "pacs", "P-S", 60


def domainnet(data, digits, _):
    (data / "lists").mkdir(parents=True)
    for domain in ("real", "clipart"):
        files = sorted(shutil.copytree(digits / "few", data / "images" / domain).rglob("*.png"))
        lines = [f"{domain}/{f.parent.name}/{f.name} {9 - int(f.parent.name)}\n" for f in files]
        for split, part in (("train", lines[::2]), ("test", lines[1::3])):
            (data / f"lists/{domain}_{split}_mini.txt").write_text("".join(part))
    return "domainnet40", "R-C", 20


def svhn(data, _, monkeypatch):
    random = np.random.default_rng(0)
    for split, count in (("train", 30), ("t10k", 12)):
        write_idx(
            data / f"MNIST/raw/{split}-images-idx3-ubyte", random.integers(0, 256, (count, 28, 28))
        )
        write_idx(data / f"MNIST/raw/{split}-labels-idx1-ubyte", np.arange(count) % 10)
    images = random.integers(0, 256, (32, 32, 3, 30), np.uint8)
    savemat(data / "train_32x32.mat", {"X": images, "y": np.arange(30)[:, None] % 10 + 1})
    monkeypatch.setattr("torchvision.datasets.SVHN._check_integrity", lambda self: True)
    return "digits", "SVHN-MNIST", 12


@pytest.mark.parametrize("layout", [office_home, pacs, domainnet, svhn])
def test_data_is_read_as_it_is_distributed(layout, digits, tmp_path, monkeypatch):
    suite, task, tested = layout(tmp_path / "data", digits, monkeypatch)
    options = QUICK | {"arch": None if suite == "digits" else "lenet", "methods": "es"}
    options |= {"data": tmp_path / "data", "out": tmp_path / "table"}
    with pytest.raises(fieldfit.InputError, match=f"lacks .* add --tasks .*{task}"):
        fieldfit.bench(suite, **options)
    assert not (tmp_path / "table").exists()
    fieldfit.bench(suite, tasks=[task], **options)
    cells = [json.loads(file.read_text()) for file in (tmp_path / "table/cells").iterdir()]
    assert [sum(each["n"] for each in cell["reliability"]["p"]) for cell in cells] == [tested] * 2


def test_gta5_to_cityscapes(tmp_path, monkeypatch):
    random, ids = np.random.default_rng(0), np.zeros(256, np.uint8)
    ids[:3] = 23, 7, 26
    for number, split in enumerate(("train", "train", "val"), start=1):
        frame, mask = scene(random)
        save(tmp_path / f"data/GTA5/images/{number:05}.png", frame)
        save(tmp_path / f"data/GTA5/labels/{number:05}.png", ids[mask])
        name = f"{split}/ulm/ulm_{number}"
        save(tmp_path / f"data/cityscapes/leftImg8bit/{name}_leftImg8bit.png", frame // 2)
        save(tmp_path / f"data/cityscapes/gtFine/{name}_gtFine_labelIds.png", ids[mask])
    offline = lambda *images, **options: fieldfit.train(*images, **options, pretrained=False)  # noqa: E731
    monkeypatch.setattr("fieldfit._bench.materials.train", offline)
    options = QUICK | {
        "arch": "fpn:test_resnet",
        "methods": ["crst-ebm"],
        "priors": ["none", "UB1"],
    }
    table = fieldfit.bench("gta5-cityscapes", data=tmp_path / "data", out=tmp_path / "t", **options)
    assert figure(table, "crst-ebm", "GTA5-Cityscapes", "miou")["published"] == 48.5
    assert {m for m in table["metric"] if m.startswith("iou")} == {"iou sky", "iou road", "iou car"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"suite": "office"}, "Did you mean 'office31'"),
        ({"tasks": ["A-X"]}, "no task 'A-X'"),
        ({"tasks": None}, "lacks dslr. Office-31 is at .* --tasks A-W W-A"),
        ({"methods": ["shoot"]}, "Did you mean 'shot'"),
        ({"methods": ["shot,es"]}, "spaces between methods"),
        ({"methods": ["es,gama=1"]}, "Did you mean 'gamma'"),
        ({"methods": ["teacher,share=2"]}, "share is '2'"),
        ({"priors": ["tight"]}, "'tight' is unknown"),
        ({"seeds": [-1]}, "--seed is -1"),
    ],
)
def test_bad_input_is_refused_before_any_work(office, tmp_path, options, message):
    usual = QUICK | {"suite": "office31", "tasks": ["A-W"], "data": office, "out": tmp_path / "t"}
    with pytest.raises(fieldfit.InputError, match=message):
        fieldfit.bench(**usual | options)
    assert not (tmp_path / "t").exists()


def test_a_cell_that_diverges_is_named_and_costs_no_other(office, tmp_path):
    options = QUICK | {"data": office, "out": tmp_path, "tasks": ["100"], "epochs": 30}
    with pytest.raises(fieldfit.RunError, match=r"alpha=5000.*without bound"):
        fieldfit.bench("stress", methods=["cbst,alpha=5000", "bn"], priors=["none"], **options)
    assert "| bn |" in (tmp_path / "results.md").read_text()
