import pytest
import torch
from scipy.stats import binomtest
from teacher.world import World

from fieldfit._teacher.decision import (
    Estimate,
    decide,
    held_out_images,
    outcome,
    share_of_training,
)
from fieldfit._teacher.sign_test import SignTest


def test_the_sign_test_is_exact():
    votes, before, after = torch.tensor([[0, 0, 0, 0, 0], [0, 1, 1, 0, 2], [0, 0, 0, 1, 1]])
    assert SignTest.of(votes, before, after) == (5, 2, 1)
    assert [SignTest(50, won, 0).shows_gain for won in (0, 4, 5)] == [False, False, True]
    for won in range(31):
        test, (more, less) = SignTest(50, won, 30 - won), ("greater", "less")
        assert test.shows_gain == (binomtest(won, 30, alternative=more).pvalue < 0.05)
        assert test.shows_loss == (binomtest(won, 30, alternative=less).pvalue < 0.05)


def test_each_reason():
    world = World()
    teacher = world.teacher()
    assert decide(teacher) == decide(teacher, Estimate.of(teacher, world.truth)) == "adapt"
    assert decide(teacher, Estimate.of(teacher, world.truth.roll(1))) == "not-learnt"
    assert decide(World(lead=9).teacher()) == "no-gain"
    assert decide(World(kinds=1, lead=3).teacher()) == "one-class"
    assert decide(world.teacher(torch.arange(49).repeat(3))) == "too-few-images"


def test_few_images_need_labels_of_most_classes():
    world = World(40)
    assert decide(world.taught([0, 1, 2])) == "too-few-images"
    assert decide(world.taught([0, 1, 2, 3])) == "adapt"


def test_the_estimate_is_near_the_truth_where_labels_calibrate_it():
    world = World(guide=1.5)
    teacher = world.taught(range(100))
    labels = teacher.probabilities.argmax(1)
    found, rest = Estimate.of(teacher, labels), slice(100, None)
    assert found.test.images == 500
    assert found.adapted == pytest.approx(
        world.accuracy(teacher.probabilities[rest], rest), abs=0.07
    )
    assert found.source == pytest.approx(world.accuracy(world.logits[rest], rest), abs=0.07)


def test_without_labels_only_a_sure_teacher_gives_a_verdict():
    def said(world, labels=None):
        teacher = world.teacher()
        labels = teacher.targets.argmax(1) if labels is None else labels
        return outcome(teacher, Estimate.of(teacher, labels))

    clear, vague = World(), World(guide=3)
    assert (said(clear), said(clear, clear.truth.roll(1))) == ("better", "worse")
    assert said(clear, clear.logits.argmax(1)) == "unclear"
    assert (said(vague), said(vague, 0 * vague.truth)) == ("unclear", "worse")


def test_a_gain_that_hangs_on_one_large_cluster_is_not_vouched_for():
    world = World(kinds=2, classes=2, lead=0.8)
    estimate = Estimate.of(teacher := world.teacher(), world.truth)
    assert estimate.lead > 0.2 > 2 * (1 - estimate.teacher)
    assert outcome(teacher, estimate) == "unclear"


def test_with_labels_better_needs_both_the_labels_and_the_model():
    world = World(guide=1.5)

    def said(count, labels=None):
        teacher = world.taught(range(count))
        labels = teacher.targets.argmax(1) if labels is None else labels
        return outcome(teacher, Estimate.of(teacher, labels))

    assert (said(50), said(4)) == ("better", "unclear")
    assert (said(50, world.logits.argmax(1)), said(50, world.truth.roll(1))) == ("unclear", "worse")


def test_copies_are_held_out_together_and_labelled_images_never():
    world = World(100)
    world.truth, world.logits, world.own, world.guide = (
        torch.cat([each] * 3) for each in (world.truth, world.logits, world.own, world.guide)
    )
    held = held_out_images(world.taught(range(110, 160)))
    images, counts = (held % 100).unique(return_counts=True)
    assert counts.tolist() == [3] * 10
    assert not ((images >= 10) & (images < 60)).any()


def test_a_model_that_is_mostly_right_keeps_less_of_its_training():
    shares = [share_of_training(World(lead=lead).teacher()) for lead in (1.5, 2.5, 4)]
    assert shares[0] == 1 > shares[1] > shares[2] == 0.5
