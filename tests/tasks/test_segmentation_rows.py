import pytest
import torch
from torch.nn.functional import avg_pool2d, interpolate

from fieldfit._core.preprocessing import Preprocessing
from fieldfit._data.cache import ImageCache
from fieldfit._data.fitting import fit_frame
from fieldfit._tasks.segmentation import tiles
from fieldfit._tasks.segmentation.layouts import list_frames
from fieldfit._tasks.segmentation.masks import MaskCache, Numbering
from fieldfit._tasks.segmentation.streams import FrameStream, SpatialPrior
from fieldfit._tasks.segmentation.task import Segmentation
from fieldfit.parts import Batch, Outputs

COLOURS = torch.tensor([[120, 170, 240], [90, 150, 70], [220, 90, 60]]) / 255


def by_colour(pixels):
    return Outputs(-(pixels[:, None] - COLOURS[..., None, None]).square().sum(2))


def coarse(pixels):
    return Outputs(avg_pool2d(avg_pool2d(pixels, 9, 1, 4), 4))


@pytest.fixture
def stream(scenes):
    frames = list_frames(scenes / "day")
    preprocessing = Preprocessing(resize="none", augment=("crop", "flip"), window=(32, 32))
    cache = ImageCache(frames.listing, preprocessing, fit_frame)
    masks = MaskCache(frames, cache.places, cache.full_sizes, Numbering(frames.classes.names))
    return FrameStream(cache, preprocessing, "cpu", masks)


@pytest.mark.parametrize("size", [(200, 312), (50, 78), (333, 401)])
def test_tiles_give_the_logits_of_the_whole_frame(size, monkeypatch):
    monkeypatch.setattr(tiles, "_PIXELS_IN_A_BAND", 5000)
    frame = torch.rand(1, 3, 200, 312, generator=torch.Generator().manual_seed(0))
    bands = tiles.frame_logits(coarse, frame, size, tiles.TestTime(tile=90, context=16))
    expected = interpolate(coarse(frame).logits, size, mode="bilinear")
    torch.testing.assert_close(torch.cat(list(bands), dim=2), expected, atol=1e-4, rtol=0)


def test_flips_scales_and_padding_stay_aligned(stream):
    frame = stream.frame(0)
    testing = tiles.TestTime(side_multiple=32, scales=(0.75, 1.0, 1.5), flip=True)
    (averaged,) = tiles.frame_logits(by_colour, frame, (48, 64), testing)
    assert (averaged.argmax(1) == by_colour(frame).logits.argmax(1)).float().mean() > 0.99


def test_true_and_banked_labels_follow_their_crops(stream):
    task, indices = Segmentation(tiles.TestTime()), torch.arange(8)
    bank = task.new_bank()
    for batch, outputs in task.infer(by_colour, stream, range(8)):
        bank.write(batch, outputs.logits)
    torch.manual_seed(0)
    inputs, windows, truth = stream.draw(indices)
    seen = task.rows(by_colour(inputs), inputs).logits.argmax(1)
    banked = bank.read(Batch(indices, grid=task.grid(inputs), windows=windows)).argmax(1)
    assert (seen == truth.labels)[truth.weights > 0].float().mean() > 0.97
    assert (seen == banked).float().mean() > 0.92


def test_the_spatial_prior_puts_the_sky_on_top(stream):
    rows = SpatialPrior(stream, 3)(Batch(torch.tensor([0]), grid=(8, 4))).view(8, 4, 3)
    assert (rows[0, :, 0] > rows[0, :, 1]).all()
    assert (rows[-1, :, 1] > rows[-1, :, 0]).all()
