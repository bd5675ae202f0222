import errno
import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from support import contents

import fieldfit
from fieldfit._engine.history import Checkpoint
from fieldfit.parts import Batch, Thresholds


def results(folder):
    """The report names its own folder, and the manifest holds the report's digest."""
    return {k: v for k, v in contents(folder).items() if k not in ("report.html", ".fieldfit")}


@pytest.fixture(scope="module")
def whole(digit_model, digits, tmp_path_factory):
    out = tmp_path_factory.mktemp("whole")
    return fieldfit.adapt(digit_model, digits / "target", out=out, epochs=5).path


@pytest.mark.parametrize(("kill", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_killed_process_resumes_to_the_same_bytes(
    digit_model, digits, whole, tmp_path, kill, status
):
    out = tmp_path / "broken"
    words = ["adapt", digit_model, digits / "target", "--out", out, "--epochs", "5"]
    with subprocess.Popen(
        [sys.executable, "-m", "fieldfit", *words],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(
            signal.SIGINT, signal.SIG_DFL
        ),  # a background job ignores it
    ) as process:
        while process.poll() is None and not (out / ".partial/checkpoint.pt").exists():
            time.sleep(0.005)
        process.send_signal(kill)
        assert b"Traceback" not in process.communicate()[1]
    assert process.returncode == status
    assert not (out / "run.json").exists()
    fieldfit.adapt(digit_model, digits / "target", out=out, epochs=5, resume=True)
    assert results(out) == results(whole)


@pytest.mark.usefixtures("unguarded")
@pytest.mark.parametrize("job", ["train", "train pixels", "auto", "crst-ebm"])
def test_every_kind_of_job_resumes(job, digits, scenes, segmenter, tmp_path, interrupt, caplog):
    command, arguments, options = {
        "train": (fieldfit.train, [digits / "source"], {"arch": "lenet"}),
        "train pixels": (
            fieldfit.train,
            [scenes / "day"],
            {"arch": "fpn:test_resnet", "pretrained": False},
        ),
        "auto": (fieldfit.adapt, [segmenter, scenes / "dusk"], {}),
        "crst-ebm": (
            fieldfit.adapt,
            [segmenter, scenes / "dusk"],
            {"method": job, "source": scenes / "day"},
        ),
    }[job]
    command(*arguments, out=tmp_path / "whole", epochs=3, **options)
    interrupt(command, *arguments, out=tmp_path / "broken", epochs=3, **options)
    with caplog.at_level("INFO"):
        command(*arguments, out=tmp_path / "broken", epochs=3, resume=True, **options)
    assert "Resuming after epoch" in caplog.text
    assert results(tmp_path / "broken") == results(tmp_path / "whole")


def test_a_long_run_keeps_its_last_labels_of_pixels_and_resumes_with_them(
    segmenter, scenes, tmp_path, monkeypatch
):
    def adapt(out, **options):
        options |= {"method": "cbst", "source": scenes / "day", "epochs": 7}
        return fieldfit.adapt(segmenter, scenes / "dusk", out=tmp_path / out, **options)

    def save_and_stop(self, history):
        if len(history) == 5:
            save(self, history)
            raise KeyboardInterrupt

    def settle_and_note(self, round_index):
        settle(self, round_index)
        labelled.append(self._bank.read(Batch(torch.arange(8))))

    save, settle, labelled = Checkpoint.save, Thresholds.settle, []
    monkeypatch.setattr(Thresholds, "settle", settle_and_note)
    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "save", save_and_stop)
        with pytest.raises(KeyboardInterrupt):
            adapt("run")
    history = json.loads((adapt("run", resume=True).path / "run.json").read_text())["history"]
    shares = [epoch["labelled_share"] for epoch in history]
    assert max(shares[:3]) < 0.6 < 0.95 < min(shares[3:])
    assert len(labelled) == 5
    assert labelled[4].equal(labelled[3])
    assert not labelled[3].equal(labelled[2])


@pytest.mark.usefixtures("unguarded")
def test_changes_are_refused_by_name_and_lose_nothing(digit_model, digits, tmp_path, interrupt):
    images, out = shutil.copytree(digits / "few", tmp_path / "images"), tmp_path / "run"
    interrupt(fieldfit.adapt, digit_model, images, out=out, epochs=2)
    kept = contents(out)
    for change, message in [
        ({"seed": 3}, r"seed changed \(was 0, now 3\)"),
        ({"guide": "none"}, "guide changed"),
        ({"image_size": 28, "mean": 0.4}, "mean changed"),
        ({"resume": False}, "unfinished run. Add --resume"),
    ]:
        with pytest.raises(fieldfit.InputError, match=message):
            fieldfit.adapt(digit_model, images, out=out, **{"epochs": 2, "resume": True} | change)
    next(images.rglob("*.png")).unlink()
    with pytest.raises(fieldfit.InputError, match="set of images changed"):
        fieldfit.adapt(digit_model, images, out=out, epochs=2, resume=True)
    assert contents(out) == kept


@pytest.mark.parametrize("inside", [False, True])
def test_a_damaged_checkpoint_starts_afresh(
    digit_model, digits, tmp_path, interrupt, caplog, inside
):
    options = {"out": tmp_path, "epochs": 2, "method": "shot"}
    interrupt(fieldfit.adapt, digit_model, digits / "few", **options)
    file = tmp_path / ".partial/checkpoint.pt"
    whole = file.read_bytes()
    file.write_bytes(whole[:900_000] + (bytes(4096) + whole[904_096:] if inside else b""))
    fieldfit.adapt(digit_model, digits / "few", resume=True, **options)
    assert "is damaged" in caplog.text
    assert len(json.loads((tmp_path / "run.json").read_text())["history"]) == 2


def test_resuming_a_finished_run_returns_it(digit_model, digits, tmp_path):
    first = fieldfit.adapt(digit_model, digits / "few", out=tmp_path, epochs=1)
    written = (tmp_path / "run.json").stat().st_mtime_ns
    second = fieldfit.adapt(digit_model, digits / "few", out=tmp_path, epochs=1, resume=True)
    assert second.predictions.to_dict() == first.predictions.to_dict()
    assert (tmp_path / "run.json").stat().st_mtime_ns == written


@pytest.mark.parametrize(
    "victim", ["results/predictions.csv", "run/predictions.csv", "run/run.json"]
)
def test_a_full_disk_leaves_nothing_that_looks_finished(
    digit_model, digits, tmp_path, monkeypatch, victim
):
    replace, out = Path.replace, tmp_path / "run"

    def fail(self, target):
        if target.as_posix().endswith(victim):
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace(self, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", fail)
        with pytest.raises(fieldfit.RunError, match="No space left"):
            fieldfit.adapt(digit_model, digits / "few", out=out, epochs=2)
    assert not (out / "run.json").exists()
    with pytest.raises(fieldfit.InputError, match="--resume"):
        fieldfit.load(out)
    fieldfit.adapt(digit_model, digits / "few", out=out, epochs=2, resume=True)
    assert fieldfit.load(out).classes == tuple("0123456789")
