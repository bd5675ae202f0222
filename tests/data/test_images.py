import numpy as np
import pytest
import torch
from PIL import Image
from support import save
from torchvision import transforms

from fieldfit import InputError
from fieldfit._core.preprocessing import Preprocessing
from fieldfit._data import decoding
from fieldfit._data.augment import augment_images, centre_crop
from fieldfit._data.cache import ArrayStore, ImageCache
from fieldfit._data.decoding import fit_image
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
    ],
)
def test_unusual_files_read_as_their_plain_twins(tmp_path, name, image, options, twin):
    save(tmp_path / name, image, **options)
    cache = cache_of(tmp_path)
    assert (cache[0] == np.atleast_3d(twin)).all()
    assert cache.full_sizes == [(24, 32)]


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
    monkeypatch.setattr(decoding, "MOST_PIXELS", 700)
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
    torch.manual_seed(0)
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
