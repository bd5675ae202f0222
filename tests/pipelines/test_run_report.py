"""The cache and the table list images in different orders; the page must not mix them up."""

import base64
import io

import numpy as np
import torch
from pandas import DataFrame
from PIL import Image
from support import save
from torch import nn
from web.synthetic import parsed, record, words

from fieldfit._assess.verdict import Predicted
from fieldfit._core.contracts import Outputs
from fieldfit._core.preprocessing import Preprocessing
from fieldfit._data.cache import ImageCache
from fieldfit._models.model import Model
from fieldfit._pipelines.concluding import Result
from fieldfit._pipelines.run_report import write_run_report
from fieldfit._tasks.classification.domain import ImageDomain
from fieldfit._tasks.segmentation.domain import FrameDomain
from fieldfit._tasks.segmentation.maps import palette, write_mask

CLASSES = ("a", "b", "c")


class GreyCache:
    """The image `N.png` is listed Nth, has one channel, and is filled with 50 N."""

    places = (2, 0, 1)
    names = shown_names = tuple(f"{place}.png" for place in places)

    listing_order = ImageCache.listing_order

    def __len__(self):
        return len(self.places)

    def __getitem__(self, index):
        return np.full((8, 8, 1), 50 * self.places[index], np.uint8)


def report(folder, domain, **columns):
    model = Model(nn.Identity(), CLASSES, Preprocessing())
    side = Predicted(model, Outputs(torch.eye(3)[list(GreyCache.places)]))
    table = DataFrame({"path": sorted(GreyCache.names), **columns})
    result = Result(side, side, None, {}, None, None, None, [], None, ())
    write_run_report(folder, domain, result, table, record(), None, table)
    return parsed(folder / "report.html")


def pixels_of(image):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(image["src"].split(",")[1]))))


def test_each_thumbnail_has_its_own_name_and_label(tmp_path):
    domain = ImageDomain(None, GreyCache(), None, None)
    figures = report(tmp_path, domain, uncertainty=[0.2, 0.9, 0.5]).select(".gallery > *")
    assert [(f.img["alt"], words(f.b), pixels_of(f.img).max()) for f in figures] == [
        ("1.png", "b", 50),
        ("2.png", "c", 100),
        ("0.png", "a", 0),
    ]


def test_each_frame_has_its_own_maps_at_its_true_proportions(tmp_path):
    names = [f"{n}.png" for n in range(3)]
    for n, name in enumerate(names):
        write_mask(tmp_path / "source-masks" / name, np.full((16, 32), 2, np.uint8), 3)
        write_mask(tmp_path / "masks" / name, np.full((16, 32), n, np.uint8), 3)
        save(tmp_path / "uncertainty" / name, np.full((16, 32), 255 * (n == 0), np.uint8))
    domain = FrameDomain(None, GreyCache(), None)
    page = report(tmp_path, domain, mask=names, uncertainty=[1, 0, 0], changed=[1, 0.5, 0])
    assert words(page.select_one("#changed h3 bdi")) == "0.png"
    frame, before, after, doubt = map(pixels_of, page.select_one(".frames").select("img"))
    assert (frame.shape, frame.max()) == ((16, 32, 3), 0)
    np.testing.assert_allclose([before[0, 0], after[0, 0]], 0.65 * palette(3)[[2, 0]], atol=1)
    assert doubt.min() > 150
