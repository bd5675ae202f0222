"""An inspection line: a fixed camera, bursts of frames, and a rare class that matters."""

import numpy as np
import pandas as pd
import pytest
import torch
from colours import COLOURS, INPUT, by_colour, colour_model, tinted
from PIL import Image
from scipy.ndimage import gaussian_filter
from support import save
from torch import nn

import fieldfit
from fieldfit._assess.drift import Described, compare
from fieldfit._assess.intervals import Design, accuracy_interval, recall_threshold
from fieldfit._cli import main
from fieldfit._data.scenes import find_scenes, thumbnail

KINDS = np.array(["ok", "scratch", "pit"])


def backgrounds(count, seed, contrast=30):
    noise = gaussian_filter(np.random.default_rng(seed).normal(size=(count, 32, 32)), (0, 3, 3))
    return noise * contrast / noise.std()


def plates(kinds, seed, behind, noise=3):
    rng = np.random.default_rng(seed)
    pixels = 124 + behind + rng.normal(0, noise, (len(kinds), 32, 32))
    for plate, kind, (y, x) in zip(
        pixels, kinds, rng.integers(8, 16, (len(kinds), 2)), strict=True
    ):
        plate[y : y + 2, x - 4 : x + 12] += 68 * (kind == 1)
        plate[y : y + 4, x : x + 4] -= 68 * (kind == 2)
    return pixels.clip(0, 255).astype(np.uint8)


@pytest.fixture(scope="module")
def inspector():
    torch.manual_seed(0)
    layers = nn.Conv2d(1, 8, 5, 2, 2), nn.ReLU(), nn.Conv2d(8, 16, 3, 2, 1), nn.ReLU()
    network = nn.Sequential(*layers, nn.AdaptiveMaxPool2d(4), nn.Flatten(), nn.Linear(256, 3))
    kinds, optimiser = torch.arange(900) % 3, torch.optim.Adam(network.parameters(), 0.01)
    behind = backgrounds(900, 0) * (np.arange(900) % 2)[:, None, None]
    inputs = torch.tensor(plates(kinds.numpy(), 0, behind))[:, None] / 127.5 - 1
    for rows in torch.randint(900, (400, 48)):
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(inputs[rows]), kinds[rows]).backward()
        optimiser.step()
    options = {"image_size": 32, "resize": "squash", "mean": 0.5, "std": 0.5}
    return fieldfit.load(network.eval(), classes=KINDS.tolist(), **options)


@pytest.mark.parametrize(
    ("behind", "noise", "budget"),
    [(backgrounds(400, 1), 3, 50), (backgrounds(2, 3).repeat(200, 0), 1, 0), (0, 1, 0)],
    ids=["rare class", "two fixed cameras", "plain surface"],
)
def test_no_class_is_given_up(inspector, behind, noise, budget):
    kinds = np.random.default_rng(1).permutation(np.repeat([0, 1, 2], (240, 144, 16)))
    asking = {"ask": lambda name: KINDS[kinds[int(name)]], "budget": budget} if budget else {}
    table = fieldfit.adapt(
        inspector, plates(kinds, 1, behind, noise), guide="none", **asking
    ).predictions
    right = table[["source_label", "label"]].eq(KINDS[kinds], axis=0).groupby(kinds).mean()
    assert (right["source_label"] > 0.6).all()
    assert (right["label"] >= right["source_label"] - 0.07).all()
    assert table["unknown"][kinds == 0].median() < 0.5


def scenes(count, length, rng):
    coarse = rng.integers(0, 256, (count, 3, 3, 3), dtype=np.uint8)
    frames = np.stack([Image.fromarray(each).resize((16, 16)) for each in coarse]).repeat(length, 0)
    return (frames + rng.normal(0, 2, frames.shape)).clip(0, 255).astype(np.uint8)


def test_a_burst_is_one_scene_and_parts_under_a_fixed_camera_are_not():
    frames = scenes(40, 5, np.random.default_rng(0))
    assert (find_scenes(np.stack([*map(thumbnail, frames)])) == np.arange(200) // 5 * 5).all()
    parts = plates(np.zeros(200), 0, backgrounds(1, 0))[..., None]
    assert len(set(find_scenes(np.stack([*map(thumbnail, parts)])))) == 200


def test_bursts_widen_an_interval_to_that_of_their_scenes_and_raise_no_alarm():
    rng, model = np.random.default_rng(0), colour_model()
    frames = scenes(40, 5, rng)
    said = fieldfit.predict(model, frames)["label"].to_numpy()
    scores = fieldfit.evaluate(model, list(zip(frames, said[::5].repeat(5), strict=True)))
    assert scores["interval"] == pytest.approx(
        accuracy_interval(40 * scores["accuracy"], 40), abs=0.01
    )
    found = [
        fieldfit.drift(model, scenes(40, 5, rng), reference=frames, guide="none") for _ in range(5)
    ]
    assert [(each["images"], each["drifted"]) for each in found] == [(40, False)] * 5


def test_a_tenth_of_a_new_kind_is_noticed_and_shown():
    rng = np.random.default_rng(0)
    earlier, later = rng.normal(size=(2, 300, 32)) * np.r_[np.ones(16), np.full(16, 0.1)]
    later[:30, 16:] *= 20
    own = rng.normal(size=(2, 300, 8))  # the model itself sees nothing
    found = compare(
        *(Described(f, np.zeros(300, int), g) for f, g in zip(own, (earlier, later), strict=True))
    )
    assert found.changed == "new"
    assert found.unusual_share == pytest.approx(0.1, abs=0.07)
    assert (np.argsort(-found.oddness)[:30] < 30).mean() > 0.8


def test_a_threshold_for_recall_keeps_its_promise():
    rng, design, member = np.random.default_rng(0), Design.simple(100), np.ones(100, bool)
    found = [recall_threshold(rng.random(100), member, 0.9, 0.95, design) for _ in range(300)]
    recalls = 1 - np.array([each["threshold"] for each in found])  # of a uniform probability
    assert (recalls < 0.9).mean() < 0.07
    assert recalls.mean() < 0.96


def test_a_threshold_from_evaluate_is_applied_by_predict_and_gates_a_deployment(tmp_path):
    network, truth = by_colour([[4, 0, 0], [0, 4, 4], [0, 0, 2]]), np.array(COLOURS * 40)
    for index, pixels in enumerate(tinted(120)):
        save(tmp_path / f"site/{truth[index]}/{index}.png", pixels)
    model, site = fieldfit.load(network, classes=COLOURS, **INPUT), tmp_path / "site"
    scores = fieldfit.evaluate(model, site, recall={"blue": 0.9}, report=tmp_path / "score.html")
    assert scores["by_class"]["blue"]["recall_interval"] == pytest.approx(accuracy_interval(0, 40))
    assert "data:image" in (tmp_path / "score.html").read_text().partition('class="gallery"')[2]
    table = fieldfit.predict(model, site, threshold={"blue": scores["recall"]["blue"]["threshold"]})
    assert (table["label"][table["path"].str.startswith("blue")] == "blue").mean() >= 0.9
    torch.save(network, file := tmp_path / "model.pt")
    words = ["evaluate", str(file), str(site), "--trust-pickle", "--classes=red,green,blue"]
    words += [f"--{name.replace('_', '-')}={value}" for name, value in INPUT.items()]
    gates = ("red=0.9", "red=0.95", "accuracy=0.6")  # 40 of 40 show 91%, and 80 of 120 show 57%
    assert [main.run([*words, "--require", gate]) for gate in gates] == [0, 3, 3]


def test_a_sheet_with_more_of_a_class_is_corrected_for_that(tmp_path):
    kinds = np.where(np.arange(600) % 20, 0, 2)
    for index, pixels in enumerate(tinted(1800)[3 * np.arange(600) + kinds]):
        save(tmp_path / f"site/{index}.png", pixels)
    model, site = colour_model(), tmp_path / "site"
    fieldfit.sample(model, site, out=tmp_path / "sheet", count=60, more_of="blue")
    sheet = pd.read_csv(file := tmp_path / "sheet/sample.csv")
    rare = kinds[sheet["path"].str[:-4].astype(int)] == 2
    assert rare.sum() >= 10  # of a uniform sheet, 3
    sheet.assign(label=np.where(rare, "green", "red")).to_csv(file, index=False)
    assert fieldfit.evaluate(model, site, labels=file)["accuracy"] == pytest.approx(0.95, abs=0.025)
