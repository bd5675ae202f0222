"""Each script in benchmarks/ still runs, on a tiny input. Their figures are not judged here."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fieldfit

FOLDER = Path(__file__).parents[1] / "benchmarks"


def output(script, *words):
    command = [sys.executable, FOLDER / script, *map(str, words)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


@pytest.mark.parametrize(
    ("script", "words", "last"),
    [
        ("asking.py", ["--count", 300, "--labels", 12], "of refitting"),
        ("scaling.py", [6, "--epochs", 1], "for each further image"),
    ],
)
def test_a_script_on_digits(digit_model, digits, script, words, last):
    assert last in output(script, digit_model, digits / "few", *words).splitlines()[-1]


def test_the_rectifier():
    assert "| 4,365 × 65 | ordinary |" in output("rectifier.py", "--compare", "--first", 1)


def test_the_speed_of_an_epoch(digits, tmp_path):
    for digit in "01":
        shutil.copytree(digits / "few" / digit, tmp_path / "images" / digit)
    options = {"arch": "test_resnet", "pretrained": False, "epochs": 1, "image_size": 32}
    fieldfit.train(tmp_path / "images", out=tmp_path / "model", **options)
    lines = output("speed.py", tmp_path / "model", tmp_path / "images", "--epochs", 2).splitlines()
    assert [line.partition(":")[0] for line in lines] == ["plain loop", "es"]
