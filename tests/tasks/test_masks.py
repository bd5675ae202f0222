import numpy as np
import pytest
from PIL import Image
from support import save

from fieldfit import InputError
from fieldfit._tasks.segmentation.layouts import CITYSCAPES, list_frames
from fieldfit._tasks.segmentation.masks import MaskCache

MASK = np.array([[0, 1, 2], [2, 255, 0]], np.uint8)
FRAME = np.zeros((2, 3, 3), np.uint8)
COLOURS = np.zeros((256, 3), np.uint8)
COLOURS[:3] = [[10, 20, 30], [200, 0, 0], [0, 200, 0]]
TABLE = "a 10 20 30\nb 200 0 0\nc 0 200 0\n"


def read(root, classes):
    return MaskCache(list_frames(root), [0], [(2, 3)], classes)[0].tolist()


def folder(root, mask, classes="a\nb\nc\n"):
    save(root / "images/x/f.jpg", FRAME)
    save(root / "masks/x/f.png", mask)
    (root / "classes.txt").write_text(classes)
    return root


def with_palette(indices):
    image = Image.fromarray(indices)
    image.putpalette(COLOURS.tobytes())
    return image


@pytest.mark.parametrize(
    ("mask", "classes"),
    [
        (MASK, "a\nb\nc\n"),
        (MASK.astype(np.uint16), "a\nb\nc\n"),
        (np.dstack([MASK] * 3), "a\nb\nc\n"),
        (with_palette(MASK), "a\nb\nc\n"),
        (COLOURS[MASK], TABLE),
        (Image.fromarray(COLOURS[MASK]).quantize(), TABLE),
    ],
)
def test_every_kind_of_mask_gives_the_same_indices(tmp_path, mask, classes):
    assert read(folder(tmp_path, mask, classes), "abc") == MASK.tolist()


def test_classes_are_matched_to_the_models_by_name(tmp_path):
    assert read(folder(tmp_path, MASK), "cab") == [[1, 2, 0], [0, 255, 1]]


@pytest.mark.parametrize("mask", [(MASK == 2).astype(np.uint8) * 255, MASK == 2])
def test_255_is_the_foreground_of_binary_masks(tmp_path, mask):
    assert read(folder(tmp_path, mask, "a\nb\n"), "ab") == [[0, 0, 1], [1, 0, 0]]


def test_255_is_ignored_beside_0_and_1(tmp_path):
    assert read(folder(tmp_path, np.where(MASK == 2, 1, MASK), "a\nb\n"), "ab")[1] == [1, 255, 0]


@pytest.mark.parametrize(
    ("mask", "classes", "message"),
    [
        (MASK + 5, "a\nb\nc\n", r"f\.png holds the value 4"),
        (MASK.T.copy(), "a\nb\nc\n", r"f\.png is 2 × 3, but its frame is 3 × 2"),
        (COLOURS[MASK], "a\nb\nc\n", r"f\.png holds the colour 10 20 30"),
        (COLOURS[MASK] // 2, TABLE, r"f\.png holds the colour 5 10 15"),
        ((MASK == 2).astype(np.uint8) * 255, "a\nb\nc\n", "only 0 and 255"),
        (MASK, "a\nb\nzebra\n", "class 'zebra', which the model lacks"),
    ],
)
def test_bad_masks_are_named(tmp_path, mask, classes, message):
    with pytest.raises(InputError, match=message):
        read(folder(tmp_path, mask, classes), "abc")


def test_a_frame_without_a_mask_is_named(tmp_path):
    save(folder(tmp_path, MASK) / "images/lone.png", FRAME)
    with pytest.raises(InputError, match=r"lone\.png has no mask"):
        list_frames(tmp_path)


IDS = np.array([[7, 33, 34], [0, 26, 23]], np.uint8)
TRAIN_IDS = [[0, 18, 255], [255, 13, 10]]


@pytest.mark.parametrize("given", ["", "leftImg8bit/train"])
def test_cityscapes(tmp_path, given):
    save(tmp_path / "leftImg8bit/train/ulm/ulm_1_leftImg8bit.png", FRAME)
    save(tmp_path / "gtFine/train/ulm/ulm_1_gtFine_labelIds.png", IDS)
    assert read(tmp_path / given, list(CITYSCAPES.values())) == TRAIN_IDS


def test_gta5_stretches_only_its_known_missized_masks(tmp_path):
    for number in ("20801", "20800"):
        save(tmp_path / number / f"images/{number}.png", FRAME)
        save(
            tmp_path / number / f"labels/{number}.png",
            with_palette(np.kron(IDS, np.ones((2, 2), np.uint8))),
        )
    assert read(tmp_path / "20801", list(CITYSCAPES.values())) == TRAIN_IDS
    with pytest.raises(InputError, match="its frame is 3 × 2"):
        read(tmp_path / "20800", list(CITYSCAPES.values()))
