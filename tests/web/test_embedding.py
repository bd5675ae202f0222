import numpy as np
import pytest
from scipy.spatial.distance import cdist

from fieldfit._web.embedding import flattened

RANDOM = np.random.default_rng(0)
ODD_FEATURES = {
    "one image": RANDOM.normal(size=(1, 8)),
    "two images": RANDOM.normal(size=(2, 8)),
    "five images": RANDOM.normal(size=(5, 8)),
    "ten images": RANDOM.normal(size=(10, 512)),
    "constant": np.ones((40, 8)),
    "two values": np.eye(2).repeat(20, axis=0),
    "one feature": RANDOM.normal(size=(20, 1)),
    "huge": 1e30 * RANDOM.normal(size=(20, 4)),
    "not finite": np.vstack([RANDOM.normal(size=(20, 2)), [np.nan, np.inf]]),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("features", ODD_FEATURES.values(), ids=ODD_FEATURES)
def test_odd_features_still_give_points(features):
    points = flattened(features.astype(np.float32))
    assert points.shape == (len(features), 2)
    assert np.isfinite(points).all()
    assert len(np.unique(points, axis=0)) == len(np.unique(features, axis=0))


def test_groups_stay_together():
    random, groups = np.random.default_rng(0), np.arange(60) % 4
    points = flattened(3 * random.normal(size=(4, 64))[groups] + random.normal(size=(60, 64)))
    nearest = cdist(points, points).argsort(1)[:, 1]
    assert (groups[nearest] == groups).all()
