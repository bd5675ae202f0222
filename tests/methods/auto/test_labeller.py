import pytest
import torch
from torch.nn.functional import cosine_similarity, normalize, one_hot

from fieldfit._data.streams import ImageStream
from fieldfit._methods.auto import constants, method
from fieldfit._methods.auto.consensus import VARIANTS, Consensus, cosines_to_centroids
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

    def label(self, own, guide=None, prior=None, source=None):
        self.asked = []

        def embed(indices, images=None):
            if images is not None:
                return source[0]
            self.asked.extend(indices)
            return guide[list(indices)]

        self.labeller = labeller = method.AutoLabeller(
            None if guide is None else embed, prior and read_prior(prior, CLASSES, 0)
        )
        labeller.start(None, source and ImageStream(source[0], None, None, source[1]))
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


def test_a_useless_guide_is_dropped_after_a_sample():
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
    monkeypatch.setattr(constants, "BLOCK", 250)
    monkeypatch.setattr(method, "Consensus", lambda x, p: sizes.append(len(x)) or Consensus(x, p))
    world = World()
    assert world.label(world.view(0.5))[0] > 0.97
    assert set(sizes) == {300}


def test_centroids_leave_their_own_image_out():
    world = World(12)
    space, labels = normalize(world.view(1.0)), world.logits.softmax(1)
    others = labels.T[None] * (1 - torch.eye(12))[:, None]
    expected = cosine_similarity(space[:, None], others @ space, dim=2)
    assert cosines_to_centroids(space, labels) == pytest.approx(expected, abs=5e-3)


def test_another_variant_is_chosen_where_the_usual_one_splits_groups():
    world = World(present=2)
    world.logits = 2 * world.logits - 1.2 * one_hot(world.truth, 6)
    own = world.view(1.2)
    consensus = Consensus(normalize(own - own.mean(0)), world.logits.softmax(1))
    labels = {name: consensus.labels(None, name).argmax(1) for name in VARIANTS}
    chosen = labels[consensus.best_variant(labels, with_ties=False)]
    assert (chosen == world.truth).sum() > (labels["near"] == world.truth).sum() + 12


def test_groups_that_are_not_the_classes_are_not_followed():
    """As where images group by their background, and the model looks past it."""
    world = World()
    world.logits = 2.5 * world.logits
    backgrounds = 3 * torch.eye(16)[torch.arange(600) // 100]
    view = backgrounds + 0.3 * torch.randn(600, 16, generator=world.random)
    accuracy, choices = world.label(view, view)
    assert choices["step"] == "keep"
    followed = Consensus(normalize(view - view.mean(0)), world.logits.softmax(1)).labels()
    assert (followed.argmax(1) == world.truth).float().mean() < accuracy - 0.2


def test_source_images_repair_a_model_that_is_unreliable():
    world = World(900)
    seen, labels = world.view(1.5), world.truth[600:]
    world.truth, world.logits = world.truth[:600], 0.3 * world.logits[:600].roll(1, 0)
    own = world.view(50)
    assert world.label(own, seen[:600])[0] < 0.3
    assert world.label(own, seen[:600], source=(seen[600:], labels))[0] > 0.7


def test_copies_take_their_originals_label_and_sway_no_other():
    world = World()
    own, guide = world.view(2.5), world.view(0.5)
    places = torch.cat([torch.arange(600), torch.full((300,), 7)])
    world.truth, world.logits = world.truth[places], world.logits[places]
    world.logits[600:] = 5 * one_hot(torch.tensor(0), 6)
    assert world.label(own[places], guide[places])[0] > 0.97
    assert world.labeller.state.evidence.distinct_images <= 600


def test_a_fifth_is_held_out_of_the_first_round_and_then_joins():
    world = World()
    own = world.view(0.5)
    world.label(own)
    labeller = world.labeller
    assert float(labeller.targets(world.batch).weights.mean()) == pytest.approx(0.8, abs=0.01)
    labeller.watch(world.batch, Outputs(9.0 * one_hot(world.truth, 6), own))
    labeller.settle(1)
    assert labeller.targets(world.batch).weights is None
    test = labeller.state.held_out_test(world.truth.roll(1))  # later answers no longer count
    assert test.won > 20 > 3 > test.lost


@pytest.mark.parametrize(
    ("count", "present", "fades"), [(900, 6, True), (300, 6, False), (900, 5, False)]
)
def test_the_models_answers_fade_only_where_all_classes_are_large(count, present, fades):
    world = World(count, present)
    world.logits += one_hot(world.truth, 6)
    accuracy, choices = world.label(world.view(0.5))
    assert accuracy > 0.97
    assert (choices["power"] < 1) == fades


def test_an_absent_class_does_not_take_a_variety_of_a_common_one(monkeypatch):
    world = World(present=4)
    own = world.view(0.5)
    variety = world.truth == 3  # a cluster of its own, but of class 0, and often taken for class 3
    world.truth[variety] = 0
    world.logits += 2.5 * one_hot(world.truth, 6)
    world.logits[variety, 3] += 0.5
    source = float((world.logits.argmax(1) == world.truth).float().mean())
    accuracy, choices = world.label(own)
    assert choices["step"] == "consensus"
    assert accuracy > source
    monkeypatch.setattr(Consensus, "with_veto", lambda self, labels: labels)
    assert world.label(own)[0] < source - 0.1
