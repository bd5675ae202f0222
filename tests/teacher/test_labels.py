"""The teacher with labels, and its choice of the images to label."""

import pytest
import torch
from sklearn.kernel_ridge import KernelRidge
from teacher.world import World
from torch.nn.functional import normalize, one_hot

from fieldfit._teacher import constants, selection
from fieldfit._teacher.evidence import Annotations
from fieldfit._teacher.process import Process
from fieldfit._teacher.selection import images_to_label


def swapped(**options):
    world = World(lead=3, **options)
    world.logits = world.logits[:, [1, 0, 2, 3, 4, 5]]
    return world


def test_a_process_is_kernel_ridge_regression_and_leaves_out_by_refitting():
    features, truth = normalize(torch.randn(21, 9)), one_hot(torch.arange(20) % 4).float()
    mean, kernel = torch.rand(21, 4), features @ features.T + constants.OFFSET_VARIANCE
    process = Process.of([features[:20]], [mean[:20]], truth)

    def theirs(row, rest):
        ridge = KernelRidge(constants.LABEL_NOISE, kernel="precomputed")
        ridge.fit(kernel[rest][:, rest].numpy(), (truth[rest] - mean[rest]).numpy())
        return mean[row].numpy() + ridge.predict(kernel[row, rest][None].numpy())[0]

    assert process([features], [mean])[20] == pytest.approx(theirs(20, [*range(20)]), abs=1e-3)
    assert process.left_out[0] == pytest.approx(theirs(0, [*range(1, 20)]), abs=1e-3)


@pytest.mark.parametrize(("own", "guide"), [(50, 0.5), (0.5, 50)])
def test_labels_find_whichever_features_tell_the_classes(own, guide):
    world = World(900, lead=0, own=own, guide=guide)
    told, new = Annotations(torch.arange(48), world.truth[:48]), torch.arange(600, 900)
    teacher = world.teacher(torch.arange(600), annotations=told)
    assert world.accuracy(teacher(world.images.rows(new)), new) > 0.9


def test_a_few_labels_rename_swapped_clusters_and_leave_the_others():
    world = swapped()
    assert world.accuracy((first := world.teacher()).probabilities) < 0.7
    assert world.accuracy(world.taught(images_to_label(first, count=12)).probabilities) > 0.95


def test_classes_without_a_label_keep_their_consensus():
    world = World(kinds=20, classes=20, lead=3)
    assert world.accuracy(world.taught([0, 1, 2]).probabilities) > 0.97


def test_labels_from_one_part_mend_it_and_leave_the_rest():
    world = swapped()
    teacher = world.taught((world.truth < 2).nonzero()[:40, 0])
    assert teacher.labels.one_sided
    assert world.accuracy(teacher.probabilities) > 0.9


def test_wrong_labels_are_outvoted_and_stand_out():
    world = swapped()
    chosen = images_to_label(world.teacher())
    labels = world.truth[chosen]
    labels[::10] = (labels[::10] + 1) % 6
    teacher = world.taught(chosen, labels)
    assert world.accuracy(teacher.probabilities) > 0.95
    assert {row for row, _ in teacher.labels.doubted(labels)[:7]} > {0, 10, 20, 30, 40}


def test_shuffled_labels_and_those_of_one_class_are_not_followed():
    world = World()
    for labels in (world.truth[torch.randperm(50)], [3] * 50, [3] * 15):
        teacher = world.taught(range(len(labels)), labels)
        assert not teacher.taught
        assert teacher.probabilities.argmax(1).equal(world.teacher().probabilities.argmax(1))


def test_labels_that_only_show_the_shares_are_followed_where_the_model_is_far_off():
    world = World(classes=2, kinds=1, lead=-2)
    world.truth[::8] = 1
    assert world.accuracy(world.taught(range(50)).probabilities) > 0.8


def test_labels_refuse_a_prior_that_they_contradict():
    world = World(guide=1.2)
    assert world.taught(range(50), prior={name: {"count": 1} for name in "abcdef"}).prior_used
    assert not world.taught(range(50), prior={"a": {"min": 0.7}}).prior_used


def test_each_choice_lowers_the_total_variance_most():
    selector = selection.Selector(World().teacher(torch.arange(60)))
    kernel, members = selector._covariance.double(), selector._members.tolist()

    def variance(rows):
        given = kernel[rows][:, rows] + selection._NOISE * torch.eye(len(rows))
        return (kernel - kernel[rows].T @ given.inverse() @ kernel[rows]).trace()

    rows = []
    for _ in range(6):
        others = set(range(len(members))) - set(rows)
        rows.append(min(others, key=lambda row: variance([*rows, row])))
        assert selector.best() == members[rows[-1]]
        selector.take(members[rows[-1]])


def test_answers_steer_the_next_choices_to_the_doubtful_images():
    world = World()
    selector = selection.Selector(world.teacher())
    first = images_to_label(world.teacher(), count=13)
    for index in first[:12]:
        selector.take(index)
    selector.update({index: int(world.truth[index]) for index in first[:12]})
    assert selector._doubt[selector._rows[selector.best()]] > selector._doubt.quantile(0.9)
    assert selector.accuracy > 0.8


def test_the_first_choices_visit_the_clusters_and_no_image_or_copy_comes_twice():
    world = World()
    assert len(world.truth[images_to_label(world.teacher(), count=7)].unique()) == 6
    told = Annotations(torch.arange(10), world.truth[:10], skipped=torch.arange(10, 20))
    teacher = world.teacher(torch.arange(60).repeat(2), annotations=told)
    assert sorted(images_to_label(teacher)) == list(range(20, 60))
