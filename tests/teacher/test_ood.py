import pytest
import torch
from sklearn.metrics import roc_auc_score
from teacher.world import World

from fieldfit._teacher.evidence import Annotations, Evidence
from fieldfit._teacher.selection import groups_of_outliers, images_to_label


def mixed(kinds=6, **options):
    return World(480, kinds, classes=4, lead=3, **{"own": 0.3, "guide": 0.3} | options)


@pytest.mark.parametrize("prior", [None, dict.fromkeys("abcd", 0.25)])
@pytest.mark.parametrize("kinds", [6, 10])
def test_images_of_no_class_are_set_aside_even_as_a_majority(prior, kinds):
    world = mixed(kinds)
    teacher, strange = world.teacher(prior=prior), world.truth >= 4
    assert teacher.unknown.set_aside.equal(strange)
    assert teacher.targets[strange].amax(1).mean() < 0.35
    assert teacher.targets[~strange].argmax(1).equal(world.truth[~strange])


def test_suspects_come_in_groups_and_each_is_asked_about():
    world = mixed()
    groups = groups_of_outliers(teacher := world.teacher(), teacher.unknown.score)
    assert all(len(world.truth[group].unique()) == 1 for group in groups)
    assert (
        sorted(i for group in groups for i in group) == (world.truth >= 4).nonzero()[:, 0].tolist()
    )
    asked = set(images_to_label(teacher, groups, count=10))
    assert all(asked.intersection(group) for group in groups)


def test_none_is_suspected_where_none_is_and_none_is_set_aside_without_a_guide():
    assert mixed(4).teacher().unknown.score.max() < 0.5
    world = mixed(guide=None)
    found = world.teacher(blank=[3]).unknown
    assert roc_auc_score(world.truth >= 4, found.score) > 0.95
    assert found.set_aside.nonzero().tolist() == found.believed.nonzero().tolist() == [[3]]


def test_a_tight_class_makes_no_suspects_of_loose_ones():
    world = mixed(4, guide=0.55)
    tight = world.truth < 2
    world.guide[tight] = world.guide[tight].lerp(world.centres[1, world.truth[tight]], 0.7)
    assert (world.teacher().unknown.score > 0.5).float().mean() < 0.05


def test_a_few_labels_settle_a_whole_group_either_way():
    world = mixed()
    teacher = world.taught([0, 1, 2, 4, 10, 16], [0, 1, 2, 0, 0, 0], ood=[3, 9, 15, 5])
    shares = [float(teacher.unknown.set_aside[world.truth == k].float().mean()) for k in range(6)]
    assert shares == pytest.approx([0, 0, 0, 1, 0, 1], abs=0.15)


def test_labels_of_none_alone_take_no_class_away():
    world = mixed()
    assert not world.taught([], ood=[4, 10, 16]).unknown.set_aside[world.truth < 4].any()


def test_a_blank_frame_with_a_class_makes_blank_a_class():
    def marked(labelled):
        told = Annotations(torch.tensor([labelled]), torch.tensor([0]))
        return Evidence(told, blank=[1, 2]).blank_mask(3).tolist()

    assert marked(0) == [False, True, True]
    assert not any(marked(1))
