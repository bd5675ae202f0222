"""The method in docs/extending.md, run as a researcher would run it."""

import json
import re
from pathlib import Path

from support import accuracy

import fieldfit
from fieldfit._cli.main import run

GUIDE = Path(__file__).parents[2] / "docs/extending.md"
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
