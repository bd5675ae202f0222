from pathlib import Path

import pytest
from support import contents

from fieldfit import InputError, RunError
from fieldfit._core.output_folder import OutputFolder


def write(path, files, **options):
    with OutputFolder(path, **{"overwrite": False} | options) as folder:
        folder.begin()
        for name, text in files.items():
            (folder.staging / name).parent.mkdir(exist_ok=True)
            (folder.staging / name).write_text(text)
        folder.commit()


def test_overwrite_replaces_ours_and_keeps_the_users(tmp_path):
    write(tmp_path, {"run.json": "1", "masks/a.png": "1"})
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="add --overwrite"):
        write(tmp_path, {"run.json": "2"})
    write(tmp_path, {"run.json": "2"}, overwrite=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        ".fieldfit",
        "notes.txt",
        "run.json",
    ]
    assert (tmp_path / "run.json").read_text() == "2"


def test_overwrite_never_takes_a_strangers_folder_an_edit_or_an_input(tmp_path):
    (tmp_path / "photo.png").write_text("mine")
    with pytest.raises(InputError, match="fieldfit did not write"):
        write(tmp_path, {}, overwrite=True)
    write(tmp_path / "run", {"model/weights": "1", "to-check.csv": "a,"})
    with pytest.raises(InputError, match="is an input"):
        write(tmp_path / "run", {}, overwrite=True, inputs=[tmp_path / "run/model"])
    (tmp_path / "run/to-check.csv").write_text("a,cat")
    kept = contents(tmp_path)
    with pytest.raises(InputError, match=r"to-check\.csv was edited"):
        write(tmp_path / "run", {}, overwrite=True)
    assert contents(tmp_path) == kept


def test_a_failed_overwrite_leaves_the_earlier_result(tmp_path):
    write(tmp_path, {"run.json": "1"})
    kept = contents(tmp_path)
    with pytest.raises(TypeError):
        write(tmp_path, {"run.json": "2", "other": None}, overwrite=True)
    assert contents(tmp_path) == kept


def test_an_edit_made_during_the_run_is_kept(tmp_path):
    write(tmp_path, {"run.json": "1", "to-check.csv": "a,"})
    with OutputFolder(tmp_path, overwrite=True) as folder:
        folder.begin()
        (tmp_path / "to-check.csv").write_text("a,cat")
        (folder.staging / "to-check.csv").write_text("b,")
        folder.commit()
    assert sorted(file.read_text() for file in tmp_path.glob("to-check*")) == ["a,cat", "b,"]


@pytest.mark.parametrize("held", ["run.json", "a.csv", "model/weights"])
def test_a_file_held_open_costs_neither_the_old_results_nor_the_new(tmp_path, monkeypatch, held):
    old = dict.fromkeys(("run.json", "a.csv", "model/weights"), "old")
    write(tmp_path, old)
    kept, replace = contents(tmp_path), Path.replace

    def refuse(self, target):
        if tmp_path / held in (self, target):
            raise PermissionError(13, "Access is denied", str(self))
        return replace(self, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", refuse)
        with pytest.raises(RunError, match=f"{held}: Access is denied.*close it"):
            write(tmp_path, dict.fromkeys(old, "new"), overwrite=True)
    assert kept.items() <= contents(tmp_path).items()
    assert contents(tmp_path / ".partial/results") == dict.fromkeys(old, b"new")
    write(tmp_path, dict.fromkeys(old, "new"), overwrite=True)
    assert (tmp_path / held).read_text() == "new"


def test_a_refused_run_leaves_no_folder(tmp_path):
    with pytest.raises(InputError), OutputFolder(tmp_path / "a/b/run", overwrite=False):
        raise InputError
    assert not list(tmp_path.iterdir())


def test_two_runs_do_not_share_a_folder(tmp_path):
    with OutputFolder(tmp_path, overwrite=False) as first:
        first.begin()
        (first.staging / "run.json").write_text("first")
        with pytest.raises(InputError, match="Another run is writing"):
            write(tmp_path, {"run.json": "second"}, overwrite=True)
        first.commit()
    assert (tmp_path / "run.json").read_text() == "first"


def test_resuming_nothing_says_that_it_starts_afresh(tmp_path, caplog):
    with caplog.at_level("INFO", "fieldfit"):
        write(tmp_path / "plain", {"run.json": "1"})
        assert not caplog.text
        write(tmp_path / "mistyped", {"run.json": "1"}, resume=True)
    assert "mistyped holds nothing to resume" in caplog.text
