"""Two gloo ranks under the real torchrun, against one process."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from support import contents

import fieldfit
from fieldfit._cli.main import run

# Without random views, ranks and one process see the same pixels. SGD's step is the gradient.
PLAIN = ["--augment", "none", "--optimiser", "sgd"]
TINY = ["--arch", "test_resnet", "--no-pretrained", "--image-size", "32"]
DYING = """
import os, pathlib, signal
from fieldfit.parts import Centroids, Recipe, cross_entropy_term

class Dying(Centroids):
    def settle(self, round_index):
        doomed = pathlib.Path(__file__).with_name("doomed")
        if round_index == 1 and os.environ["RANK"] == "1" and doomed.exists():
            doomed.unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        super().settle(round_index)

def method(setup):
    return Recipe(Dying(), [cross_entropy_term(0.3)])
"""


def launch(*words):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    loopback = ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]
    command = [*torchrun, *loopback, "--local-addr", "127.0.0.1", "-m", "fieldfit", *words]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def finish(process, status=0):
    out, error = process.communicate(timeout=600)
    assert process.returncode == status, error
    return out, error


def alone_and_on_two_ranks(folder, *words):
    assert run([*map(str, words), "--out", str(folder / "one")]) == 0
    out, _ = finish(launch(*words, "--out", folder / "two"))
    assert contents(folder / "one").keys() == contents(folder / "two").keys()
    return out


def weights(folder):
    return load_file(next(folder.rglob("*.safetensors")))


def assert_same_steps(start, folder):
    start, one, two = map(weights, (start, folder / "one", folder / "two"))
    for buffers in (False, True):
        names = [name for name in start if ("running_" in name) == buffers and "num_" not in name]
        steps = [torch.cat([(end[n] - start[n]).flatten() for n in names]) for end in (one, two)]
        assert steps[0].norm() > 1e-3
        assert (steps[0] - steps[1]).norm() < 5e-3 * steps[0].norm()


@pytest.fixture(scope="module")
def odd(digits, tmp_path_factory):
    """59 images, which neither the ranks nor the batches divide."""
    file = tmp_path_factory.mktemp("odd") / "list.txt"
    file.write_text("\n".join(map(str, sorted((digits / "few").rglob("*.png"))[1:])))
    return file


def test_a_classifier_takes_the_gradients_of_one_process(digits, odd, tmp_path):
    model = tmp_path / "model"
    assert run(["train", str(digits / "source"), "--out", str(model), *TINY, "--epochs", "2"]) == 0
    (tmp_path / "prior.csv").write_text("class,min\n3,30%\n")
    rows = (f"{path},{Path(path).parent.name}" for path in odd.read_text().splitlines()[::12])
    (tmp_path / "labels.csv").write_text("\n".join(["path,label", *rows]))
    method = ["--method", "eks", "--prior", tmp_path / "prior.csv", "--epochs", "2"]
    method += ["--labels", tmp_path / "labels.csv"]
    out = alone_and_on_two_ranks(
        tmp_path, "adapt", model, odd, *method, *PLAIN, "--batch-size", "31", "--rate", "1e-3"
    )
    assert out.count("Adapted to 59 images") == 1
    assert_same_steps(model, tmp_path)


def test_a_segmenter_takes_them_too(segmenter, scenes, tmp_path):
    method = [
        "--source",
        scenes / "day",
        "--method=cbst-ebm",
        "--set",
        "match_colours=false",
        "--epochs",
        "2",
    ]
    alone_and_on_two_ranks(
        tmp_path, "adapt", segmenter, scenes / "dusk", *method, *PLAIN, "--batch-size", "3"
    )
    assert_same_steps(segmenter, tmp_path)


def test_train_runs_on_ranks(digits, tmp_path):
    words = ["train", digits / "source", "--arch", "lenet", "--epochs", "6", "--out", tmp_path]
    finish(launch(*words))
    assert fieldfit.evaluate(tmp_path, digits / "source")["accuracy"] > 0.8


def test_a_rank_that_dies_ends_the_job_and_it_resumes(digit_model, odd, tmp_path):
    (tmp_path / "dying.py").write_text(DYING)
    method = ["--method", f"{tmp_path / 'dying.py'}:method", "--epochs", "3"]
    words, out = ["adapt", digit_model, odd, *method, "--out"], tmp_path / "broken"
    finish(launch(*words, tmp_path / "whole"))
    (tmp_path / "doomed").touch()
    _, error = finish(launch(*words, out), status=1)
    (message,) = (line for line in error.splitlines() if line.startswith("fieldfit: "))
    assert "another rank" in message
    assert not (out / "run.json").exists()
    _, error = finish(launch(*words, out, "--resume"))
    assert error.count("Resuming after epoch") == 1
    assert contents(out / "model") == contents(tmp_path / "whole/model")


def test_other_commands_are_refused(monkeypatch, capsys):
    for name, value in {"TORCHELASTIC_RUN_ID": "1", "WORLD_SIZE": "2", "RANK": "0"}.items():
        monkeypatch.setenv(name, value)
    assert run(["evaluate", "model", "images"]) == 2
    assert "without torchrun" in capsys.readouterr().err


def test_bad_input_is_named_once(digit_model, odd, tmp_path):
    _, error = finish(launch("adapt", digit_model, odd, "--out", tmp_path, "--method", "shoot"), 1)
    assert error.count("Did you mean 'shot'?") == 1
