import imagecodecs
import numpy as np
import pytest
import tifffile
from support import save

import fieldfit
from fieldfit._core.preprocessing import Preprocessing, PreprocessingOptions
from fieldfit._data.cache import read_images
from fieldfit._data.listing import list_images

COLOUR = np.random.default_rng(0).integers(0, 256, (24, 32, 3))
GREY = COLOUR[..., 0]


def scaled(pixels, top, kind=np.uint16):
    values = pixels * (top / 255)
    return (values if np.dtype(kind).kind == "f" else values.round()).astype(kind)


def read(folder, pixel_range=None):
    used = PreprocessingOptions(pixel_range=pixel_range).applied_to(Preprocessing((24, 32)))
    cache = read_images(list_images(folder), used)
    return [cache[index].astype(int) for index in cache.listing_order()]


@pytest.mark.parametrize(
    ("stored", "options", "twin"),
    [
        (scaled(GREY, 1023), {}, GREY),
        (scaled(GREY, 4095), {"byteorder": ">"}, GREY),
        (scaled(GREY, 16383, np.int16), {}, GREY),
        (GREY.astype(np.int32), {}, GREY),
        (GREY.astype(np.float64), {}, GREY),
        (scaled(255 - GREY, 65535), {"photometric": "miniswhite"}, GREY),
        (scaled(GREY // 8, 4095), {"bitspersample": 12}, GREY // 8),
        (scaled(COLOUR, 4095), {"compression": "lzw"}, COLOUR),
        (scaled(COLOUR, 1, np.float32), {"photometric": "rgb"}, COLOUR),
        (scaled(COLOUR, 4095).transpose(2, 0, 1), {"photometric": "rgb"}, COLOUR),
        (scaled(np.dstack([COLOUR, GREY]), 4095), {"photometric": "rgb"}, COLOUR),
    ],
)
def test_deep_tiffs_read_as_their_8_bit_twins(tmp_path, stored, options, twin):
    tifffile.imwrite(tmp_path / "a.tif", stored, **options)
    assert (read(tmp_path)[0] == np.atleast_3d(twin)).all()


@pytest.mark.parametrize("pixel_range", [None, 4095])
@pytest.mark.parametrize("twin", [GREY, COLOUR])
@pytest.mark.parametrize("name", ["a.png", "a.jp2", "a.pnm"])
def test_other_deep_formats_keep_their_values(tmp_path, name, twin, pixel_range):
    values = scaled(twin, 4095)
    content = {
        "a.png": imagecodecs.png_encode(values),
        "a.jp2": imagecodecs.jpeg2k_encode(values, bitspersample=12),
        "a.pnm": b"P%d 32 24 4095\n" % (3 + values.ndim) + values.astype(">u2").tobytes(),
    }
    (tmp_path / name).write_bytes(content[name])
    assert (read(tmp_path, pixel_range)[0] == np.atleast_3d(twin)).all()


def test_one_range_serves_the_set_and_a_stuck_pixel_does_not_set_it(tmp_path, caplog):
    bright = scaled(GREY, 4095)
    bright[0, 0] = 65535
    save(tmp_path / "bright.png", bright)
    save(tmp_path / "dark.png", scaled(GREY // 20, 4095))
    save(tmp_path / "plain.png", GREY.astype(np.uint8))
    save(tmp_path / "unit.tif", scaled(GREY, 1, np.float32))
    for image, twin in zip(read(tmp_path), (GREY, GREY // 20, GREY, GREY), strict=True):
        assert (image[1:, :, 0] == twin[1:]).all()
    assert "0 as black and 4095 as white" in caplog.text


@pytest.mark.parametrize("odd", [np.s_[:2, :2], np.s_[:]])
def test_one_bright_file_changes_no_other_image(odd, tmp_path):
    for index in range(6):
        tifffile.imwrite(tmp_path / f"{index}.tif", GREY.astype(np.uint16) * 16)
    before, bright = read(tmp_path), GREY.astype(np.uint16) * 16
    bright[odd] = 30_000
    tifffile.imwrite(tmp_path / "6.tif", bright)
    after = read(tmp_path)
    assert len(after) == 6 + (bright.min() < 30_000)
    np.testing.assert_array_equal(after[:6], before)


def test_negative_values_need_the_users_range(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", (GREY * 10 - 1000).astype(np.int16))
    tifffile.imwrite(tmp_path / "b.tif", (GREY - 500).astype(np.int16))
    with pytest.raises(fieldfit.InputError, match="--pixel-range=-1000,15"):
        read(tmp_path)
    assert (read(tmp_path, "-1000,1550")[0][..., 0] == GREY).all()


@pytest.mark.parametrize(("top", "word"), [(1023, "cut off"), (65535, "nearly black")])
def test_a_range_that_does_not_suit_is_a_warning(tmp_path, caplog, top, word):
    save(tmp_path / "a.png", scaled(GREY, 4095))
    read(tmp_path, top)
    assert word in caplog.text


@pytest.mark.parametrize("text", ["4,095", "0", "9,3", "1,2,3", "nan", "twelve"])
def test_bad_ranges_are_refused(text):
    with pytest.raises(fieldfit.InputError, match="is not a range"):
        PreprocessingOptions(pixel_range=text).applied_to(Preprocessing())


def test_the_range_stays_with_the_model(digit_model, tmp_path):
    for index, pixels in enumerate((GREY, GREY[::-1], GREY // 20)):
        save(tmp_path / f"images/{index}.png", scaled(pixels, 4095))
    run = fieldfit.adapt(digit_model, tmp_path / "images", out=tmp_path / "run", epochs=1)
    assert fieldfit.load(run.path).preprocessing.pixel_range == (0, 4095)
    alone = fieldfit.predict(run, tmp_path / "images/2.png")
    assert alone["confidence"][0] == pytest.approx(run.predictions["confidence"][2], abs=1e-4)
