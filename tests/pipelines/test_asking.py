"""Adapting with a person in the loop: by a function, and by the page in two browsers."""

import json
import os
import random
import shlex
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import pytest
import torch
from colours import COLOURS, INPUT, write_tinted
from PIL import Image
from torch import nn
from web.driving import press, settled
from web.firefox import firefox_page

import fieldfit
from fieldfit._cli import main

COUNT = 150
COMMAND = ["adapt", "model.pt", "images", "--guide=none", "--trust-pickle", "--image-size=16"]
COMMAND += ["--resize=squash", "--mean=0", "--std=1", "--classes=red,green,blue"]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Its model takes blue for green."""
    folder = tmp_path_factory.mktemp("site")
    truth = write_tinted(folder / "images", COUNT)
    network = nn.Sequential(nn.Flatten(), nn.Linear(768, 3))
    weights = torch.tensor([[4.0, 0, 0], [0, 4, 4], [0, 0, 2]]).repeat_interleave(256, 1) / 256
    network[1].load_state_dict({"weight": weights, "bias": torch.zeros(3)})
    torch.save(network, folder / "model.pt")
    return folder, truth


def adapt(site, **options):
    options |= INPUT | {"classes": COLOURS, "trust_pickle": True, "guide": "none"}
    return fieldfit.adapt(site[0] / "model.pt", site[0] / "images", **options)


def accuracy(table, truth):
    return (table["label"] == table["path"].map(truth)).mean()


def test_a_function_is_asked_once_about_each_image_and_its_answers_teach(site):
    asked = []

    def ask(path):
        asked.append(Path(path).relative_to(site[0] / "images").as_posix())
        return None if len(asked) == 2 else site[1][asked[-1]].upper()

    run = adapt(site, ask=ask, budget=16)
    assert len(set(asked)) == len(asked) == 16
    assert accuracy(run.predictions, site[1]) > 0.95
    assert run.measured is None
    with pytest.raises(fieldfit.InputError, match=r"'gren' .* no class .*green"):
        adapt(site, ask=lambda path: "gren")


def test_answers_outlast_a_failure_of_the_function(site, tmp_path):
    asked = []

    def ask(path):
        asked.append(Path(path).name)
        if len(asked) == 6:
            raise KeyboardInterrupt
        return site[1][asked[-1]]

    with pytest.raises(KeyboardInterrupt):
        adapt(site, ask=ask, budget=12, out=tmp_path / "run")
    adapt(site, ask=ask, budget=12, out=tmp_path / "run")
    assert (len(asked), len(set(asked))) == (13, 12)
    assert set(pd.read_csv(tmp_path / "run/labels.csv")["path"]) == set(asked)


def test_the_next_step_that_is_printed_can_be_run(site, tmp_path, monkeypatch, capsys):
    @contextmanager
    def answered_at_once(interview, *_):
        interview.answer(interview.upcoming(), "violet")
        yield

    monkeypatch.setattr("fieldfit._web.server.serving", answered_at_once)
    monkeypatch.chdir(site[0])
    words = [*COMMAND, "--out", str(tmp_path / "run")]
    for _ in range(3):
        assert main.run(words) == 0
        words = shlex.split(capsys.readouterr().err.rpartition("Next: fieldfit")[2])
    assert pd.read_csv(tmp_path / "run-3/labels.csv")["label"].tolist() == ["violet"] * 2


@contextmanager
def command(site, out, budget):
    words = [*COMMAND, "--out", out, "--interactive"]
    process = subprocess.Popen(
        [sys.executable, "-m", "fieldfit", *words, "--budget", str(budget)],
        cwd=site[0],
        env=os.environ | {"BROWSER": "true"},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    with process:
        try:
            yield process, next(line for line in process.stderr if "http:" in line).split()[-1]
        finally:
            process.kill()


def client_of(address):
    origin = {"Origin": address.rsplit("/", 2)[0]}
    return httpx.Client(base_url=address, headers=origin, trust_env=False, timeout=60)


def colour_at(client, place):
    pixels = np.asarray(Image.open(BytesIO(client.get(f"image/{place}").content)))
    return int(pixels.mean((0, 1)).argmax())


@pytest.fixture(params=["chromium", "firefox"])
def page(request):
    if request.param == "chromium":
        yield request.getfixturevalue("browser").new_page()
        return
    if (program := shutil.which("firefox-esr") or shutil.which("firefox")) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("There is no Firefox on PATH.")
    with firefox_page(program) as opened:
        yield opened


def test_one_command_leads_from_the_page_to_a_measured_model(site, tmp_path, page):
    with (
        command(site, out := tmp_path / "run", 24) as (process, address),
        client_of(address) as client,
    ):
        page.goto(address)
        press(page, "n", "Control+z")
        for place in range(24):
            press(page, str(colour_at(client, place) + 1))
            if place == 10:
                page.goto(address)
                settled(page)
        assert page.inner_text("#position") == "Finished"
        assert "Estimated accuracy" in page.inner_text("#estimate")
        page.click("#finish")
        page.wait_for_selector("#measured", timeout=120_000)
        assert "Measured on 6 random images" in page.inner_text("#measured")
        assert (
            "Of 6 random images that it was not trained on, it gets 6 right"
            in process.communicate()[0]
        )
        assert process.returncode == 0
    taught, measured = (pd.read_csv(out / file) for file in ("labels.csv", "measured.csv"))
    assert (len(taught), len(measured)) == (18, 6)
    assert set(taught["path"]).isdisjoint(measured["path"])
    assert accuracy(pd.concat([taught, measured]), site[1]) == 1
    assert accuracy(pd.read_csv(out / "predictions.csv"), site[1]) > 0.95
    assert json.loads((out / "run.json").read_text())["measured"]["right"] == 6


def test_no_answer_is_lost_to_a_kill(site, tmp_path):
    """KILLS=20 runs it for longer."""
    stored, rng = {}, random.Random(0)
    for _ in range(int(os.environ.get("KILLS", 2)) + 1):
        with (
            command(site, tmp_path / "run", COUNT) as (process, address),
            client_of(address) as client,
        ):
            state = client.get("state").json()
            assert {place: state["answers"][place] for place in stored} == stored
            assert all(COLOURS[colour_at(client, p)] == label for p, label in stored.items())
            threading.Timer(rng.uniform(0.05, 0.3), process.kill).start()
            with suppress(httpx.TransportError):
                while True:  # after the last question, the first is answered again and again
                    place = state["next"] or 0
                    answer = {"place": place, "label": COLOURS[colour_at(client, place)]}
                    state = client.post("answer", json=answer).json()
                    stored[place] = answer["label"]
    assert len(stored) > 2
