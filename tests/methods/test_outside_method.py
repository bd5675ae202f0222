"""The method in docs/guides/extending.md, run as a researcher would run it."""

import json
import re
from pathlib import Path

import pytest
from support import accuracy
from torch import nn

import fieldfit
from fieldfit._cli.main import run
from fieldfit.parts import Centroids, Recipe, cross_entropy_term

GUIDE = Path(__file__).parents[2] / "docs/guides/extending.md"
CODE = re.search(r"```python\n(.*?)```", GUIDE.read_text(), re.DOTALL)[1]


def test_as_a_function(digit_model, digits):
    names = {}
    exec(CODE, names)
    result = fieldfit.adapt(digit_model, digits / "target", method=names["neighbours"], epochs=4)
    assert accuracy(result) > accuracy(result, "source_label") + 0.15
    assert len(CODE.splitlines()) <= 35


def test_by_name_with_a_setting(digit_model, digits, tmp_path, monkeypatch):
    (tmp_path / "my_method.py").write_text(CODE)
    monkeypatch.chdir(tmp_path)
    flags = ["--method", "my_method:neighbours", "--set", "count=3", "--epochs", "1"]
    assert run(["adapt", str(digit_model), str(digits / "few"), "--out", "run", *flags]) == 0
    settings = json.loads((tmp_path / "run/run.json").read_text())["settings"]
    assert settings["method_settings"] == {"count": 3}


def test_terms_on_two_views_are_kept_apart(digit_model, digits, tmp_path):
    def method(setup):
        return Recipe(Centroids(), [cross_entropy_term(1), cross_entropy_term(1, "strong")])

    fieldfit.adapt(digit_model, digits / "few", out=tmp_path, method=method, epochs=1)
    losses = json.loads((tmp_path / "run.json").read_text())["history"][0]["losses"]
    assert losses["cross-entropy"] != losses["strong cross-entropy"]


TERM = cross_entropy_term(1)


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (lambda setup: Recipe(Centroids(), [TERM, TERM]), "Give each its own name"),
        (lambda setup: Recipe(Centroids(), [TERM], statistics="frsh"), "'frsh' as stat.*fresh"),
        (lambda setup: Recipe(Centroids(), [cross_entropy_term(1, "weak")]), "'weak' as views"),
        (lambda setup: Recipe(None, [TERM]), "Give its recipe a labeller"),
        (lambda setup: Recipe(Centroids(), [TERM], trains=["neck"]), "trains only neck"),
        ("bn", "only changes BatchNorm, and would find none"),
    ],
)
def test_a_recipe_that_cannot_work_is_refused(digits, method, message):
    module = nn.Sequential(nn.Conv2d(1, 4, 7, 7), nn.Flatten(), nn.Linear(64, 2))
    with pytest.raises(fieldfit.InputError, match=message):
        fieldfit.adapt(module, digits / "few", method=method, classes=["a", "b"], image_size=28)
