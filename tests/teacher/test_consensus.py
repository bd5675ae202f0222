"""The teacher without labels."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.linear_model import RidgeCV
from sklearn.neighbors import NearestCentroid
from teacher.world import World
from torch.nn.functional import cosine_similarity, normalize, one_hot

from fieldfit._core.ridge import Ridge
from fieldfit._priors import read_prior
from fieldfit._teacher import consensus, constants, sample
from fieldfit._teacher.evidence import Evidence, Opinion


def test_a_clear_guide_repairs_the_model_on_the_target_and_on_new_images():
    world, (old, new) = World(900), torch.arange(900).split(600)
    teacher = world.teacher(old)
    assert world.accuracy(world.logits) < 0.65
    assert world.accuracy(teacher.probabilities, old) > 0.97
    assert world.accuracy(teacher(world.images.rows(new)), new) > 0.97
    world.guide = None
    assert world.accuracy(world.teacher().probabilities) < 0.9


def test_a_useless_guide_does_no_harm():
    world = World(lead=2.5, guide=50)
    assert world.accuracy(world.teacher().probabilities) > world.accuracy(world.logits) - 0.02


def test_classes_without_a_gap_between_them_are_still_repaired():
    world = World(classes=2, kinds=2)
    world.guide = world.noise(600, 12)
    world.truth = (world.guide[:, 0] > 0).long()
    world.logits = one_hot(world.truth) + world.noise(600, 2)
    teacher = world.teacher()
    assert teacher.consensus.weights.max() < 0.1
    assert world.accuracy(teacher.probabilities) > world.accuracy(world.logits) + 0.08


def test_absent_classes_are_not_invented():
    world = World(kinds=2, lead=2.5)
    assert world.accuracy(world.teacher().probabilities) > 0.97


def test_a_dominant_class_is_not_split_into_its_varieties():
    world = World(kinds=3, lead=0.8)
    world.truth[:] = 0
    world.logits[:, 0] += 2
    assert world.accuracy(world.logits) > 0.7
    assert world.teacher().probabilities.argmax(1).equal(world.logits.argmax(1))


def test_groups_that_are_not_the_classes_are_not_followed():
    """As where images group by their background, and the model looks past it."""
    world = World()
    world.logits *= 2.5
    world.own = world.guide = 3 * torch.eye(16)[torch.arange(600) // 100] + 0.3 * world.noise(
        600, 16
    )
    teacher = world.teacher()
    assert world.accuracy(teacher.consensus.clusters) < 0.3
    assert world.accuracy(teacher.probabilities) > world.accuracy(world.logits) - 0.04


def test_an_absent_class_does_not_take_a_variety_of_a_common_one():
    world = World(kinds=4, lead=4)
    variety = world.truth == 3  # a cluster of its own, but of class 0, and often taken for class 3
    world.truth[variety] = 0
    world.logits[variety] += torch.tensor([4, 0, 0, -2, 0, 0])
    teacher = world.teacher()
    assert world.accuracy(teacher.consensus.clusters) < 0.8
    assert world.accuracy(teacher.probabilities) > 0.9


def test_a_true_prior_is_met_and_a_wrong_one_is_set_aside():
    world = World(guide=1.0)
    world.logits[:, 0] += 2
    right = world.teacher(prior={name: {"count": 1} for name in "abcdef"})
    assert right.prior_used
    assert right.targets.mean(0).tolist() == pytest.approx([1 / 6] * 6, abs=0.01)
    wrong = world.teacher(prior={"b": {"min": 0.6}})
    assert wrong.prior_used is False
    assert wrong.probabilities.equal(world.teacher().probabilities)


def test_an_even_prior_does_not_split_a_target_of_one_class():
    world = World(kinds=1, lead=3)
    teacher = world.teacher(prior={name: {"count": 1} for name in "abcdef"})
    assert teacher.prior_used is False
    assert world.accuracy(teacher.probabilities) >= world.accuracy(world.logits)


def test_the_prior_moves_the_shares_no_further_than_it_must():
    scores, prior = torch.rand(200, 3) + 0.1, read_prior({"a": {"min": 0.5}}, "abc", 0)
    met = consensus.meeting(scores, prior)
    assert float(met[:, 0].mean()) == pytest.approx(0.5, abs=1e-3)
    odds = (met[:, 1] / met[:, 2]) / (scores[:, 1] / scores[:, 2])
    assert odds.tolist() == pytest.approx([1] * 200, abs=0.02)


def test_source_images_repair_a_model_that_guesses():
    world, (target, source) = World(900, lead=0, guide=1.0), torch.arange(900).split(600)
    assert world.accuracy(world.teacher(target).probabilities, target) < 0.5
    teacher = world.teacher(target, examples=(world.guide[source], world.truth[source]))
    assert world.accuracy(teacher.probabilities, target) > 0.9


def test_the_source_images_vote_by_scikit_learns_centroids():
    world, labels = World(20), torch.arange(24) % 6
    examples = world.noise(24, 48)
    means = NearestCentroid().fit(examples.numpy(), labels.numpy()).centroids_
    distances = cdist(world.guide.numpy() - means.mean(0), means - means.mean(0), "cosine")
    expected = softmax(world.logits.numpy() - constants.CONCENTRATION * distances, axis=1)
    opinion = Opinion.of(world.images, Evidence(examples=(examples, labels)))
    assert opinion(world.images) == pytest.approx(expected, abs=1e-4)


def test_names_rescue_a_guessing_model_and_bad_ones_change_nothing():
    guessing, world = World(lead=0), World(lead=2)
    named = guessing.teacher(names=20 * normalize(guessing.centres[1]))
    assert guessing.accuracy(named.probabilities) > 0.97
    for names, telling in ((world.noise(6, 48), False), (world.centres[1].roll(1, 0), True)):
        teacher = world.teacher(names=20 * normalize(names))
        test = teacher.sample.opinion.name_test
        assert (test.passed, test.telling) == (False, telling)
        assert teacher.probabilities.equal(world.teacher().probabilities)


def test_copies_sway_no_other_image():
    world = World()
    places = torch.cat([torch.arange(600), torch.full([30], 7)])
    teacher = world.teacher(places)
    torch.testing.assert_close(teacher.probabilities[:600], world.teacher().probabilities)
    assert world.accuracy(teacher.probabilities, places) > 0.97


def test_nothing_is_repaired_where_copies_leave_the_class_shares_in_doubt():
    world = World()
    teacher = world.teacher(torch.cat([torch.arange(600), torch.full([300], 7)]))
    assert teacher.probabilities.argmax(1).equal(teacher.target.refreshed.argmax(1))


def test_a_large_target_is_labelled_from_a_sample(monkeypatch):
    monkeypatch.setattr(sample, "most_fitted", lambda classes: 200)
    world = World(900)
    teacher = world.taught([850, 851])
    assert teacher.sample.rows.tolist() == [*range(200), 850, 851]
    assert world.accuracy(teacher.probabilities) > 0.95


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("guide", [None, 0.5])
def test_any_number_of_images(count, guide):
    world = World(count, guide=guide)
    for teacher in (world.teacher(), world.taught([0]), world.taught([], ood=[0])):
        assert teacher.targets.sum(1).tolist() == pytest.approx([1] * count)


def test_its_confidence_falls_with_its_accuracy():
    worlds = [World(guide=noise) for noise in (0.5, 1.5, 3)]
    said = [world.teacher().probabilities for world in worlds]
    confidence = [float(each.amax(1).mean()) for each in said]
    assert confidence[0] == pytest.approx(worlds[0].accuracy(said[0]), abs=0.05)
    assert confidence[0] > confidence[1] + 0.1 > confidence[2] + 0.2


@pytest.mark.parametrize("width", [5, 60])
def test_ridge_regression_and_its_penalty_are_those_of_scikit_learn(width):
    inputs = torch.randn(40, width)
    targets = inputs[:, :3] + 2 * torch.randn(40, 3)
    theirs = RidgeCV(2.0 ** np.arange(6), fit_intercept=False).fit(inputs, targets)
    ridge = Ridge.of(inputs, targets)
    assert ridge.penalty == theirs.alpha_
    assert ridge.coefficients(targets) == pytest.approx(theirs.coef_.T, abs=1e-4)
    without = RidgeCV([ridge.penalty], fit_intercept=False).fit(inputs[1:], targets[1:])
    assert ridge.left_out(targets)[0] == pytest.approx(without.predict(inputs[:1])[0], abs=1e-4)


def test_centroids_leave_their_own_image_out():
    features, labels = normalize(torch.randn(12, 16)), torch.randn(12, 6).softmax(1)
    others = labels.T[None] * (1 - torch.eye(12))[:, None]
    expected = cosine_similarity(features[:, None], others @ features, dim=2)
    assert consensus.cosines_to_centroids(features, labels) == pytest.approx(expected, abs=5e-3)
