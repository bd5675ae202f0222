import struct

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageOps
from support import save
from torchvision import transforms

from fieldfit import InputError
from fieldfit._core.preprocessing import Preprocessing
from fieldfit._data import rasters
from fieldfit._data.augment import augment_images, centre_crop
from fieldfit._data.cache import ArrayStore, ImageCache
from fieldfit._data.fitting import fit_frame, fit_image
from fieldfit._data.formats import image_suffixes
from fieldfit._data.listing import list_images
from fieldfit._data.streams import ImageStream

GREY = np.random.default_rng(0).integers(0, 256, (24, 32), dtype=np.uint8)
COLOUR = np.stack([GREY, GREY[::-1], GREY[:, ::-1]], axis=2) // 85 * 85
AS_IS = Preprocessing((24, 32))


def cache_of(images, preprocessing=AS_IS):
    return ImageCache(list_images(images), preprocessing, fit_image)


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return {"exif": exif}


@pytest.mark.parametrize(
    ("name", "image", "options", "twin"),
    [
        ("grey.PNG", GREY, {}, GREY),
        ("16 bit é.png", GREY.astype(np.uint16) * 257, {}, GREY),
        ("16.TIFF", GREY.astype(np.uint16) * 257, {}, GREY),
        ("float.tif", GREY.astype(np.float32) / 255, {}, GREY),
        ("palette.png", Image.fromarray(COLOUR).quantize(), {}, COLOUR),
        ("alpha.png", Image.fromarray(COLOUR).convert("RGBA"), {}, COLOUR),
        ("clear.png", Image.new("RGBA", (32, 24), (9, 9, 9, 0)), {}, np.full_like(COLOUR, 255)),
        ("cmyk.tiff", Image.fromarray(COLOUR).convert("CMYK"), {}, COLOUR),
        ("turned.png", np.rot90(COLOUR).copy(), turned(), COLOUR),
        ("turned.tif", np.rot90(COLOUR).copy(), turned(), COLOUR),
        ("a.webp", COLOUR, {"lossless": True}, COLOUR),
        ("a.Bmp", COLOUR, {}, COLOUR),
        ("a.gif", GREY, {}, GREY),
        ("a.ppm", COLOUR, {}, COLOUR),
        ("a.jp2", COLOUR, {}, COLOUR),
        ("a.tga", COLOUR, {}, COLOUR),
        ("lzw.tif", COLOUR, {"compression": "tiff_lzw"}, COLOUR),
        ("bits.tif", GREY > 127, {"compression": "group4"}, (GREY > 127) * 255),
    ],
)
def test_unusual_files_read_as_their_plain_twins(tmp_path, name, image, options, twin):
    save(tmp_path / name, image, **options)
    cache = cache_of(tmp_path)
    assert (cache[0] == np.atleast_3d(twin)).all()
    assert cache.full_sizes == [(24, 32)]


@pytest.mark.parametrize("name", ["a.jfif", "a.avif", "a.HEIC", "a.mpo"])
def test_lossy_formats_are_read(tmp_path, name):
    image, names = Image.new("RGB", (32, 24), (200, 90, 30)), image_suffixes()
    preview = {"save_all": True, "append_images": [Image.new("RGB", (8, 6))]}
    save(tmp_path / name, image, **(preview if name == "a.mpo" else {}))
    assert name[1:].lower() in names
    assert np.abs(cache_of(tmp_path)[0] - np.array([200, 90, 30])).max() < 6


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["grey", "deep", "alpha"])
def test_a_turned_tiff_is_made_upright(tmp_path, orientation, kind):
    stored = {"grey": GREY, "deep": GREY.astype(np.uint16) * 257}.get(kind)
    if stored is None:
        stored = np.dstack([GREY] * 3 + [np.full_like(GREY, 255)])
    save(tmp_path / "a.tif", stored, tiffinfo={0x0112: orientation})
    twin = Image.fromarray(GREY)
    twin.getexif()[0x0112] = orientation
    twin = np.asarray(ImageOps.exif_transpose(twin))
    cache = cache_of(tmp_path, Preprocessing(twin.shape))
    assert (cache[0][..., 0] == twin).all()
    assert cache.full_sizes == [twin.shape]


def test_a_malformed_exif_tag_leaves_the_orientation(tmp_path):
    tags = struct.pack("<HHIHH", 0x0112, 3, 1, 6, 0) + struct.pack("<HHI4s", 0x011A, 2, 4, b"abc")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)
    save(tmp_path / "a.jpg", np.rot90(COLOUR).copy(), exif=exif)
    assert cache_of(tmp_path).full_sizes == [(24, 32)]


@pytest.mark.parametrize("name", ["a.tif", "a.gif", "a.webp", "a.png"])
def test_several_pages_are_never_taken_for_the_first(tmp_path, name):
    save(tmp_path / name, GREY, save_all=True, append_images=[Image.fromarray(GREY[::-1])])
    with pytest.raises(InputError, match=r"holds several (page|frame)s\)\. Save each"):
        cache_of(tmp_path)


@pytest.mark.parametrize("order", [1, -1])
def test_a_tiffs_preview_is_no_page(tmp_path, order):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        for pixels, kind in [(COLOUR, 0), (COLOUR[::4, ::4], 1)][::order]:
            tiff.write(pixels, subfiletype=kind)
    assert (cache_of(tmp_path)[0] == COLOUR).all()


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("band", [GREY, GREY * (GREY > 200) // 2, 0 * GREY, 0 * GREY + 40])
def test_a_fourth_band_of_data_is_left_out(tmp_path, caplog, name, band):
    save(tmp_path / name, np.dstack([COLOUR, band]))
    assert (cache_of(tmp_path)[0] == COLOUR).all()
    assert "holds data, not transparency" in caplog.text


def test_cut_outs_and_strokes_lie_on_white(tmp_path, caplog):
    inside = (GREY > 180)[..., None]
    save(tmp_path / "cut/a.png", np.dstack([COLOUR, inside * np.uint8(255)]))
    save(tmp_path / "ink/a.png", np.dstack([0 * COLOUR, inside * np.uint8(100)]))
    assert (cache_of(tmp_path / "cut")[0] == np.where(inside, COLOUR, 255)).all()
    assert (cache_of(tmp_path / "ink")[0] == np.where(inside, 155, 255)).all()
    assert not caplog.text


def test_a_tiff_says_whether_its_band_is_data_and_may_have_too_many(tmp_path):
    bands = np.dstack([COLOUR, (GREY > 127) * np.uint8(255)])
    tifffile.imwrite(tmp_path / "a.tif", bands, photometric="rgb", extrasamples=["unspecified"])
    assert (cache_of(tmp_path)[0] == COLOUR).all()
    many = np.dstack([COLOUR, COLOUR])
    tifffile.imwrite(tmp_path / "a.tif", many, photometric="minisblack", planarconfig="contig")
    with pytest.raises(InputError, match=r"has 6 bands\)\. Save one band, or three"):
        cache_of(tmp_path)


def test_a_strip_is_cropped_before_it_is_enlarged(monkeypatch):
    strip = np.random.default_rng(0).integers(0, 256, (1, 2, 400, 3), dtype=np.uint8)
    expected = transforms.CenterCrop(28)(transforms.Resize(28)(Image.fromarray(strip[0])))
    sizes, resize = [], Image.Image.resize
    monkeypatch.setattr(
        Image.Image,
        "resize",
        lambda own, size, *rest: sizes.append(size) or resize(own, size, *rest),
    )
    cropping = Preprocessing((28, 28), "crop")
    assert np.abs(cache_of(strip, cropping)[0] - np.asarray(expected, int)).max() <= 1
    assert max(sizes) == (28, 28)
    with pytest.raises(InputError, match="too narrow"):
        ImageCache(list_images(strip), cropping, fit_frame)


def test_arrays_and_datasets_read_as_files_do(tmp_path):
    digest = cache_of(save(tmp_path / "a.png", COLOUR).parent).digest
    tensor = transforms.ToTensor()(COLOUR)
    for images in (COLOUR[None], [(Image.fromarray(COLOUR), 3)], [tensor], [{"image": COLOUR}]):
        assert cache_of(images).digest == digest
    with pytest.raises(InputError, match="without Normalize"):
        cache_of([tensor - 0.5])
    with pytest.raises(InputError, match="uint8"):
        cache_of(COLOUR[None] / 255)


def test_broken_files_are_skipped_until_they_are_most(tmp_path, caplog):
    whole = save(tmp_path / "a.jpg", COLOUR).read_bytes()
    save(tmp_path / "b.png", GREY)
    (tmp_path / "cut.jpg").write_bytes(whole[:-200])
    (tmp_path / "empty.png").touch()
    assert set(cache_of(tmp_path).skipped) == {"cut.jpg", "empty.png"}
    assert "Skipped 2 of 4" in caplog.text
    (tmp_path / "text.png").write_text("no image")
    with pytest.raises(InputError, match="3 of 5 images cannot be read"):
        cache_of(tmp_path)


def test_an_image_past_the_limit_is_refused_from_its_header(tmp_path, monkeypatch):
    file = save(tmp_path / "huge.png", COLOUR)
    file.write_bytes(file.read_bytes()[:60])
    monkeypatch.setattr(rasters, "MOST_PIXELS", 700)
    with pytest.raises(InputError, match=r"huge\.png has more than 700 pixels"):
        cache_of(tmp_path)


@pytest.mark.parametrize("shape", [(50, 77), (91, 40)])
def test_the_centre_crop_is_torchvisions(shape):
    pixels = np.random.default_rng(1).integers(0, 256, (*shape, 3), dtype=np.uint8)
    preprocessing = Preprocessing((28, 28), "crop", 0.875)
    stream = ImageStream(cache_of(pixels[None], preprocessing), preprocessing, "cpu")
    steps = [transforms.Resize(32), transforms.CenterCrop(28), transforms.ToTensor()]
    expected = transforms.Compose(steps)(Image.fromarray(pixels))
    torch.testing.assert_close(stream.plain(torch.tensor([0]))[0], expected)


def test_augmentation_does_only_what_is_named():
    pixels = torch.rand(1, 3, 32, 32).repeat(20, 1, 1, 1)
    flipping = Preprocessing((28, 28), crop_share=0.875, augment=("flip",))
    plain = centre_crop(pixels, flipping)[0]
    views = augment_images(pixels, flipping)
    same = sum(torch.allclose(view, plain, atol=1e-4) for view in views)
    mirrored = sum(torch.allclose(view, plain.flip(2), atol=1e-4) for view in views)
    assert 0 < same < 20
    assert same + mirrored == 20
    assert torch.equal(augment_images(pixels, Preprocessing((32, 32), augment=())), pixels)


def test_the_store_keeps_its_arrays_when_it_spills_to_disk(monkeypatch):
    monkeypatch.setattr("fieldfit._data.cache._BYTES_IN_MEMORY", 1000)
    store = ArrayStore(np.uint8)
    store[0], store[5], store[0] = GREY, COLOUR, GREY[::-1]
    assert (store[0] == GREY[::-1]).all()
    assert (store[5] == COLOUR).all()
