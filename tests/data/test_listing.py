import os

import numpy as np
import pytest
from support import save

from fieldfit import InputError
from fieldfit._core.preprocessing import Preprocessing
from fieldfit._data.cache import read_images
from fieldfit._data.listing import list_images
from fieldfit._tasks.classification.labels import list_labelled


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def named(labelled):
    return [labelled.classes[label] for label in labelled.labels]


def test_the_search_skips_hidden_files_masks_and_our_outputs(tmp_path):
    kept = ["deep/er/b é.JPG", "images/a.png", "shop/masks/c.webp"]
    skipped = ["._a.png", ".git/x.png", "masks/a.png", "run/.fieldfit", "run/masks/a.png", "n.txt"]
    touch(tmp_path, *kept, *skipped)
    (tmp_path / "deep/loop").symlink_to(tmp_path)
    assert list_images(tmp_path).names == kept


def test_class_folders_match_by_name_at_any_depth(tmp_path):
    touch(tmp_path, "images/Big Cat/day/1.png", "images/dog/2.png")
    assert list_labelled(tmp_path, ["dog", "emu", "big_cat"]).labels.tolist() == [2, 0]
    assert list_labelled(tmp_path, None).classes == ("Big Cat", "dog")


@pytest.mark.parametrize(
    ("names", "classes", "message"),
    [
        (["cat/1.png", "dgo/2.png"], ["cat", "dog"], "class 'dgo'.*Did you mean 'dog'"),
        (["cat/1.png", "2.png"], None, "2.png lies in no class folder"),
        (["cat/1.png"], None, "only the class 'cat'"),
        (["day/a/1.png", "day/b/1.png", "dusk/a/1.png", "dusk/b/1.png"], None, "could be day"),
        (["train/a/1.png", "valid/a/1.png", "test/1.png"], None, "no classes. Give .*train"),
        (["SegmentationClass/1.png", "SegmentationObject/1.png"], None, "which are no classes"),
    ],
)
def test_unclear_folders_are_refused(tmp_path, names, classes, message):
    with pytest.raises(InputError, match=message):
        list_labelled(touch(tmp_path, *names), classes)


@pytest.mark.parametrize(
    "text",
    [
        "dog/a 1.png dog\ncat/b.png cat\n",
        '\ufeffMy list\r\npath;label\r\n"dog\\a 1.png";Dog\r\n;\r\ncat/b.png; cat \r\n',
        "dog/a 1.png 0\ncat/b.png 1\n",  # ids in the list's own order, as the published ones
        "dog/a 1.png\ncat/b.png\n",
    ],
)
def test_list_files(tmp_path, text):
    touch(tmp_path, "dog/a 1.png", "cat/b.png")
    (tmp_path / "list.txt").write_bytes(text.encode())
    assert named(list_labelled(tmp_path / "list.txt", ["cat", "dog"])) == ["dog", "cat"]


def test_a_line_without_an_image_is_named(tmp_path):
    (touch(tmp_path, "a.png") / "list.txt").write_text("a.png\nb.pgn\n")
    with pytest.raises(InputError, match=r"line 2: 'b\.pgn'"):
        list_images(tmp_path / "list.txt")


@pytest.mark.parametrize(
    "text",
    [
        "path,label,checked by\na.png,dog,ann\nb.png,cat,bob\n",
        "Site 3\n;Class;File\n0;dog;a.png\n1;cat;b.png\n",
        "image\tspecies\na.png\tdog\nb.png\tcat\n",
    ],
)
def test_a_tables_other_columns_are_no_part_of_the_label(tmp_path, text):
    (touch(tmp_path, "a.png", "b.png") / "list.csv").write_text(text)
    assert named(list_labelled(tmp_path / "list.csv", None)) == ["dog", "cat"]


@pytest.mark.parametrize(
    "text", ["a.png,dog,ann\n", "a.png 3 0.9\n", "file,cat,dog\na.png,0.2,0.8\n"]
)
def test_unclear_columns_stop_only_a_command_that_needs_labels(tmp_path, text):
    (touch(tmp_path, "a.png") / "list.csv").write_text(text)
    assert list_images(tmp_path / "list.csv").names == ["a.png"]
    with pytest.raises(InputError, match=r"columns.*label"):
        list_labelled(tmp_path / "list.csv", None)


def test_two_labels_for_one_image_are_refused(tmp_path):
    (touch(tmp_path, "a.png") / "list.txt").write_text("a.png cat\na.png dog\n")
    with pytest.raises(InputError, match="both 'cat' and 'dog'"):
        list_labelled(tmp_path / "list.txt", None)


def test_a_split_called_train_is_no_vehicle(tmp_path):
    touch(tmp_path, "train/bus/1.png", "val/bus/1.png", "val/train/1.png")
    assert named(list_labelled(tmp_path, ["bus", "train"])) == ["bus", "bus", "train"]


def test_every_other_file_is_accounted_for(tmp_path, caplog, monkeypatch):
    save(tmp_path / "a.png", np.full((8, 8), 99, np.uint8))
    touch(tmp_path, "1.MP4", "2.mp4", "scan.dcm", "notes.txt", "lost+found/a.png")
    scandir = os.scandir

    def locked(path):
        if str(path).endswith("lost+found"):
            raise PermissionError(13, "Permission denied", str(path))
        return scandir(path)

    monkeypatch.setattr(os, "scandir", locked)
    cache = read_images(list_images(tmp_path), Preprocessing())
    assert set(cache.skipped) == {"1.MP4", "2.mp4", "scan.dcm", "lost+found"}
    assert "2 .mp4, 1 .txt, 1 .dcm. To get a video's frames, run: ffmpeg" in caplog.text
    with pytest.raises(InputError, match="ffmpeg"):
        list_images(tmp_path / "2.mp4")
    with pytest.raises(InputError, match="cannot be listed"):
        list_images(tmp_path / "lost+found")
