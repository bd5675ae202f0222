import numpy as np
import pytest
from PIL import Image
from support import save

from fieldfit import InputError
from fieldfit._data.listing import list_images
from fieldfit._tasks.segmentation.layouts import CITYSCAPES, list_frames
from fieldfit._tasks.segmentation.masks import MaskCache, Numbering
from fieldfit._tasks.training_set import list_training_set

MASK = np.array([[0, 1, 2], [2, 255, 0]], np.uint8)
FRAME = np.zeros((2, 3, 3), np.uint8)
COLOURS = np.zeros((256, 3), np.uint8)
COLOURS[:3] = [[10, 20, 30], [200, 0, 0], [0, 200, 0]]
TABLE = "a 10 20 30\nb 200 0 0\nc 0 200 0\n"


def read(root, classes):
    return MaskCache(list_frames(root), [0], [(2, 3)], Numbering(classes))[0].tolist()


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
        (with_palette(MASK), TABLE.replace("b 200", "b 201")),
        (MASK, TABLE),
        (Image.fromarray(np.dstack([MASK] * 3)).quantize(), "a\nb\nc\n"),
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


BINARY = (MASK == 2).astype(np.uint8) * 255


@pytest.mark.parametrize(
    "classes",
    ["a 0 0 0\nb 255 255 255", "a 9 9 200\nb 200 0 0", "a 9 9 200\nb 255 255 255", "0 a\n255 b"],
)
@pytest.mark.parametrize("mode", ["L", "1", "RGB", "P"])
def test_a_binary_foreground_survives_any_class_list(tmp_path, classes, mode):
    mask = Image.fromarray(BINARY)
    mask = mask.convert("RGB").quantize() if mode == "P" else mask.convert(mode)
    truth = np.array(read(folder(tmp_path, mask, classes), "ab"))
    assert ((truth == 1) == (BINARY == 255)).all()


def several(root, masks, classes):
    for index, mask in enumerate(masks):
        save(root / f"images/{index}.png", FRAME)
        save(root / f"masks/{index}.png", mask)
    (root / "classes.txt").write_text(classes)
    frames = list_frames(root)
    cache = MaskCache(
        frames, range(len(masks)), [(2, 3)] * len(masks), Numbering(frames.class_names())
    )
    return [cache[index].tolist() for index in range(len(masks))]


@pytest.mark.parametrize("odd", [BINARY // 255, np.where(MASK == 1, 1, BINARY)])
def test_a_few_ones_among_binary_masks_are_refused_with_a_way_out(tmp_path, odd):
    masks = [odd] + [BINARY] * 60
    with pytest.raises(InputError, match=r"0\.png holds the value 1.*`255 ignore`"):
        several(tmp_path, masks, "a\nb\n")
    assert several(tmp_path, masks, "0 a\n1 b\n255 ignore\n")[0] == odd.tolist()


def test_palettes_that_differ_are_read_by_colour_or_refused(tmp_path):
    swapped = Image.fromarray(np.where(MASK == 255, 255, 2 - MASK).astype(np.uint8))
    swapped.putpalette(COLOURS[[2, 1, 0, *range(3, 256)]].tobytes())
    masks = [with_palette(MASK), swapped]
    assert several(tmp_path, masks, TABLE) == [MASK.tolist()] * 2
    with pytest.raises(InputError, match="different palettes"):
        several(tmp_path, masks, "a\nb\nc\n")
    with pytest.raises(InputError, match=r"200 0 0, which belongs to no class\. 'b' is 201 0 0"):
        several(tmp_path, [swapped], TABLE.replace("b 200", "b 201"))


def test_pixels_are_counted_and_an_absent_class_is_a_warning(tmp_path, caplog):
    with caplog.at_level("INFO"):
        read(folder(tmp_path, MASK, "a\nb\nc\nd\n"), "abcd")
    assert "a 2, b 1, c 2, d 0; 1 are ignored" in caplog.text
    assert "no mask has a pixel of d" in caplog.records[-1].message
    assert caplog.records[-1].levelname == "WARNING"


@pytest.mark.parametrize(
    ("classes", "reduces"), [("1 a\n2 b\n", False), ("a\nb\n", True), ("other\na\nb\n", True)]
)
def test_classes_may_count_from_one(tmp_path, classes, reduces):
    frames = list_frames(folder(tmp_path, MASK, classes))
    truth = MaskCache(frames, [0], [(2, 3)], Numbering("ab", reduces))[0]
    assert truth.tolist() == [[255, 0, 1], [1, 255, 255]]


@pytest.mark.parametrize(
    ("frame", "mask", "classes"),
    [
        ("JPEGImages/f.jpg", "SegmentationClass/f.png", "labelmap.txt"),
        ("Images/f.jpg", "annotations/f.png", "class_names.txt"),
        ("images/f.jpg", "masks/f_mask.png", "classes.txt"),
        ("f.jpg", "f_mask.png", "_classes.csv"),
    ],
)
def test_the_usual_tools_exports(tmp_path, frame, mask, classes):
    save(tmp_path / frame, FRAME)
    save(tmp_path / mask, MASK)
    if frame.startswith("JPEG"):
        save(tmp_path / "SegmentationObject/f.png", MASK[::-1])
    (tmp_path / classes).write_text("a\nb\nc\n")
    assert list_images(tmp_path).names == [frame]
    assert list_training_set(tmp_path, None).class_names() == ("a", "b", "c")
    assert read(tmp_path, "abc") == MASK.tolist()


def test_vocs_frames_without_masks_and_of_other_splits_are_left_out(tmp_path):
    for name in ("JPEGImages/1.jpg", "JPEGImages/2.jpg", "JPEGImages/3.jpg"):
        save(tmp_path / name, FRAME)
    for name in ("SegmentationClass/1.png", "SegmentationClass/2.png"):
        save(tmp_path / name, MASK)
    (tmp_path / "ImageSets/Segmentation").mkdir(parents=True)
    (tmp_path / "ImageSets/Segmentation/train.txt").write_text("2\n")
    assert list_frames(tmp_path).listing.names == ["JPEGImages/2.jpg"]
    assert list_frames(tmp_path, split="val").listing.left_out == {
        "JPEGImages/3.jpg": "has no mask"
    }


def test_255_is_ignored_beside_0_and_1(tmp_path):
    assert read(folder(tmp_path, np.where(MASK == 2, 1, MASK), "a\nb\n"), "ab")[1] == [1, 255, 0]


@pytest.mark.parametrize(
    ("mask", "classes", "message"),
    [
        (MASK + 5, "a\nb\nc\n", r"f\.png holds the value 4"),
        (MASK.T.copy(), "a\nb\nc\n", r"f\.png is 2 × 3, but its frame is 3 × 2"),
        (COLOURS[MASK], "a\nb\nc\n", r"f\.png holds the colour 0 200 0"),
        (COLOURS[MASK] // 2, TABLE, r"f\.png holds the colour 0 100 0"),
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
    save(tmp_path / "20801/images/15188.png", FRAME)
    assert list(list_frames(tmp_path / "20801").listing.left_out) == ["images/15188.png"]
    assert read(tmp_path / "20801", list(CITYSCAPES.values())) == TRAIN_IDS
    with pytest.raises(InputError, match="its frame is 3 × 2"):
        read(tmp_path / "20800", list(CITYSCAPES.values()))
