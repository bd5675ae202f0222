import json
import re
import shlex
import subprocess
import sys

import pandas as pd
import pytest
from support import contents

from fieldfit._cli.main import run


@pytest.fixture
def here(digit_model, digits, tmp_path, monkeypatch):
    (tmp_path / "model").symlink_to(digit_model)
    (tmp_path / "images").symlink_to(digits / "few")
    (tmp_path / "empty").mkdir()
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken/notes.csv").write_text("a,b\n")
    (tmp_path / "typo.csv").write_text("class,share\n11,20%\n")
    (tmp_path / "clash.csv").write_text("class,min\n1,70%\n2,60%\n")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("adapt model nowhere --out run", "nowhere does not exist"),
        ("adapt model empty --out run", "empty holds no images"),
        ("adapt nowhere images --out run", "nowhere does not exist"),
        ("adapt empty images --out run", "empty is no model"),
        ("adapt model images --out taken", "taken exists"),
        ("adapt model images --out taken --overwrite", "did not write"),
        ("adapt model images --out typo.csv", "is a file"),
        ("adapt model images --out run --method shoot", "Did you mean 'shot'"),
        ("adapt model images --out run --method no_such:thing", "cannot be imported"),
        ("adapt model images --out run --method eks", "needs a prior"),
        ("adapt model images --out run --method cbst", "needs none: auto, es, eks, shot or kshot"),
        ("adapt model images --out run --method es --source images", "uses no source"),
        ("adapt model images --out run --prior typo.csv", "'11'.*Did you mean '1'"),
        ("adapt model images --out run --prior clash.csv", r"clash\.csv.*2.*3"),
        ("adapt model images --out run --method es --set gama=1", "Did you mean 'gamma'"),
        (
            "adapt model images --out run --method es --set gamma=-1",
            "gamma is '-1'.*greater than or equal to 0",
        ),
        ("adapt model images --out run --method es --set kl=other", "'printed' or 'zong'"),
        ("adapt model images --out run --epochs 0", "--epochs is 0"),
        ("adapt model images --out run --epochs many", "many"),
        ("adapt model images --out run --device tpu", "'tpu' is not on this machine"),
        ("adapt model images --out run --mean 128", "from 0 to 1"),
        ("adapt model images", "--out"),
        ("adapt model images --out run --guide resnet1", "--guide 'resnet1'.*--guide none"),
        ("adapt model images --out run --method es --guide none", "takes no guide.*Drop --guide"),
        ("train images --out run --arch resnet1", "Did you mean"),
        ("train images --out run --arch fpn", "does not serve classification"),
        ("train images --out run --arch lenet --freeze-backbone", "needs pretrained"),
        ("predict model images --out taken/notes.csv", "exists"),
        ("predict model images --out taken/notes.csv --overwrite", "notes.csv"),
        ("evaluate model images/3", "no class folder"),
    ],
)
def test_bad_input_gets_one_message_and_changes_nothing(here, capsys, command, message):
    before = contents(here), sorted(here.iterdir())
    assert run(shlex.split(command)) == 2
    out, error = capsys.readouterr()
    assert re.fullmatch(f"fieldfit: .*{message}.*\n", error)
    assert not out
    assert (contents(here), sorted(here.iterdir())) == before


def test_the_demo_gains_15_points_and_leaves_images_for_the_other_commands(here, capsys):
    assert run(["demo", "--out", "demo"]) == 0
    out, error = capsys.readouterr()
    before, after = map(float, re.findall(r"([\d.]+)%", out))
    assert after >= before + 15
    assert "simulated" in out
    without, with_labels = map(int, re.search(r"from (\d+) to (\d+)", out).groups())
    assert with_labels < without
    assert "without labels: better" in out
    following = shlex.split(error.splitlines()[-1].removeprefix("Next: fieldfit "))
    assert run([*following, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["accuracy"] == pytest.approx(after / 100, abs=1e-3)
    assert run(following) == 0
    assert f"{after}%" in capsys.readouterr().out
    assert run(["predict", "demo/source-model", "demo/images/target", "--out", "a.csv"]) == 0
    assert (here / "a.csv").read_text().startswith("path,label,confidence,uncertainty,unknown\n")


def test_help_and_typos_are_answered_without_torch(here):
    statuses = {
        "--help": 0,
        "adapt --help": 0,
        "adapt model nowhere --out run": 2,
        "train nowhere --out run": 2,
        "evaluate nowhere images": 2,
        "bench office31 --data nowhere --out table": 2,
        "predict model nowhere --out a.csv": 2,
    }
    program = f"""
import sys
from fieldfit._cli.main import run

for command, status in {statuses}.items():
    assert run(command.split()) == status, command
    assert "torch" not in sys.modules, command
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert (done.stdout.count("Usage:"), done.stderr.count("nowhere")) == (2, 5)


def test_require_better_and_the_command_that_repeats_a_run(here, digits, capsys):
    (here / "clean").symlink_to(digits / "source")
    words = ["adapt", "model", "clean", "--epochs", "1", "--seed", "4"]
    assert run([*words, "--out", "unshifted", "--require", "better"]) == 3
    assert "Verdict: unclear (an estimate" in capsys.readouterr().out
    command = json.loads((here / "unshifted/run.json").read_text())["command"]
    assert run(shlex.split(command)[1:]) == 0
    assert contents(here / "repeated-run/model") == contents(here / "unshifted/model")


def test_scores_lead_from_predict_to_rectify(here, capsys):
    (here / "prior.csv").write_text("class,min,at_most\n3,50%,90%\n")
    assert run(shlex.split("predict model images --out labels.csv")) == 0
    assert run(shlex.split("rectify labels.csv --prior prior.csv")) == 2
    assert "predict --scores" in capsys.readouterr().err
    for _ in range(2):
        assert run(shlex.split("predict model images --out scores.csv --scores --overwrite")) == 0
    assert run(shlex.split("rectify scores.csv --prior prior.csv --out forced.csv")) == 0
    assert "'at_most' is ignored" in capsys.readouterr().err
    labels, forced = (pd.read_csv(here / name) for name in ("labels.csv", "forced.csv"))
    assert forced["original_label"].tolist() == labels["label"].tolist()
    assert (forced["label"] == 3).sum() == 30


def test_a_parent_of_segmentation_folders_is_no_set_of_classes(here, scenes, capsys):
    assert run(["train", str(scenes), "--out", "run", "--arch", "lenet"]) == 2
    assert f"Give one of them, as {scenes / 'day'}" in capsys.readouterr().err


def test_a_reader_that_leaves_does_not_stop_the_work(here):
    (here / "mixed").mkdir()
    (here / "mixed/digits").symlink_to(here / "images")
    (here / "mixed/clip.mp4").touch()  # for a warning before the work
    words = [sys.executable, "-m", "fieldfit", "predict", "model", "mixed", "--out", "out.csv"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        process.stdout.close()
    assert process.returncode == 0
    assert len(pd.read_csv(here / "out.csv")) == 60
