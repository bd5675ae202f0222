import pytest

from fieldfit import InputError
from fieldfit._data.listing import list_images
from fieldfit._tables.class_names import read_class_list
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
        (["train/a/1.png", "train/b/1.png", "val/a/1.png", "val/b/1.png"], None, "could be train"),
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
    ("text", "colours"),
    [
        ("sky\ntraffic light\n", None),
        ("\ufeffClass\r\n sky \r\n\r\ntraffic light;\r\n", None),
        ("1 traffic light\n0 sky\n", None),
        ("sky 0 0 255\ntraffic light 250 170 30\n", ((0, 0, 255), (250, 170, 30))),
        ("name,r,g,b\nsky,0,0,255\ntraffic light,250,170,30\n", ((0, 0, 255), (250, 170, 30))),
        ("0 0 255\tsky\n250 170 30\ttraffic light\n", ((0, 0, 255), (250, 170, 30))),
        ("sky #0000ff\ntraffic light #FAAA1E\n", ((0, 0, 255), (250, 170, 30))),
    ],
)
def test_class_lists(tmp_path, text, colours):
    (tmp_path / "classes.txt").write_bytes(text.encode())
    classes = read_class_list(tmp_path / "classes.txt")
    assert (classes.names, classes.colours) == (("sky", "traffic light"), colours)
