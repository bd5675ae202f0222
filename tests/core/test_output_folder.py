import pytest
from support import contents

from fieldfit import InputError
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
