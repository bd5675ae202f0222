import pytest
import torch
from teacher.world import World
from torch.nn.functional import pad

from fieldfit._teacher.evidence import Annotations, Evidence
from fieldfit._teacher.posterior import fit_teacher


@pytest.mark.parametrize(
    "labelled", [[5], range(5, 65, 6), range(36)], ids=["one", "only its own", "of all classes"]
)
def test_a_new_class_is_found_in_fresh_images_and_takes_no_others(labelled):
    world, indices = World(900, classes=5), torch.tensor(labelled)
    wide = pad(world.logits.softmax(1), (0, 1))
    images, rows = world.images._replace(source=wide, refreshed=wide), torch.arange(900)
    told = Evidence(Annotations(indices, world.truth[indices]))
    said = fit_teacher(images.rows(rows[:600]), rows[:600], told)(images.rows(rows[600:])).argmax(1)
    right, new = (said == world.truth[600:]).float(), world.truth[600:] == 5
    assert min(right[new].mean(), right[~new].mean()) > 0.9
