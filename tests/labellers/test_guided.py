import pytest
import torch
from torch.nn.functional import cosine_similarity, normalize, one_hot

from fieldfit._labellers import guided
from fieldfit._labellers.consensus import Consensus
from fieldfit._priors import read_prior
from fieldfit.parts import Batch, Outputs

CLASSES = tuple("abcdef")


class World:
    """Clusters, seen through any amount of noise, and a source model that often errs."""

    def __init__(self, count=600, present=6):
        self.random = torch.Generator().manual_seed(0)
        self.truth = torch.arange(count) % present
        self.logits = 1.5 * one_hot(self.truth, 6) + torch.randn(count, 6, generator=self.random)

    def view(self, noise):
        centres = torch.randn(6, 16, generator=self.random)
        return centres[self.truth] + noise * torch.randn(len(self.truth), 16, generator=self.random)

    def label(self, own, guide=None, prior=None, examples=None):
        self.asked = []
        embed = None if guide is None else lambda i: self.asked.extend(i) or guide[list(i)]
        self.labeller = labeller = guided.Guided(
            embed, prior and read_prior(prior, CLASSES, 0), examples
        )
        self.batch = Batch(torch.arange(len(own)))
        labeller.watch(self.batch, Outputs(self.logits, own))
        labeller.settle(0)
        labels = self.logits if labeller._declines else labeller.targets(self.batch).labels
        self.labels = labels.argmax(1) if labels.ndim == 2 else labels
        return float((self.labels == self.truth).float().mean()), labeller.choices()


def test_a_clear_guide_is_trusted_and_helps():
    world = World()
    own = world.view(2.5)
    accuracy, choices = world.label(own, world.view(0.5))
    assert choices["guide_trust"] > 0.9
    assert accuracy > 0.97 > 0.85 > world.label(own)[0]


def test_a_useless_guide_is_dropped_after_a_trial():
    world = World(1500)
    own = world.view(0.5)
    assert world.label(own, world.view(50)) == world.label(own)
    world.label(own, world.view(50))
    assert len(world.asked) == 1000


def test_absent_classes_are_not_invented():
    world = World(present=2)
    assert world.label(world.view(0.7))[0] > 0.97


def test_a_true_prior_is_met_and_a_wrong_one_is_set_aside():
    world = World()
    own = world.view(1.0)
    assert world.label(own, prior={name: {"count": 1} for name in CLASSES})[1]["prior_used"]
    assert world.labels.bincount().tolist() == [100] * 6
    accuracy, choices = world.label(own, prior={"a": {"min": 0.6}})
    assert not choices["prior_used"]
    assert accuracy == world.label(own)[0]


def test_no_search_is_larger_than_a_block(monkeypatch):
    sizes = []
    monkeypatch.setattr(guided, "BLOCK", 250)
    monkeypatch.setattr(guided, "Consensus", lambda x, p: sizes.append(len(x)) or Consensus(x, p))
    world = World()
    assert world.label(world.view(0.5))[0] > 0.97
    assert set(sizes) == {300}


def test_centroids_leave_their_own_image_out():
    world = World(12)
    space, labels = normalize(world.view(1.0)), world.logits.softmax(1)
    others = labels.T[None] * (1 - torch.eye(12))[:, None]
    expected = cosine_similarity(space[:, None], others @ space, dim=2)
    assert Consensus(space, labels)._cosines(labels) == pytest.approx(expected, abs=5e-3)


def test_another_reading_is_chosen_where_the_usual_one_splits_groups():
    world = World(present=2)
    world.logits = 2 * world.logits - 1.2 * one_hot(world.truth, 6)
    own = world.view(1.2)
    accuracy, choices = world.label(own)
    usual = Consensus(normalize(own - own.mean(0)), world.logits.softmax(1)).labels().argmax(1)
    assert choices["reading"] != "near"
    assert accuracy > (usual == world.truth).float().mean() + 0.02
