import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch.nn.functional import normalize, one_hot

from fieldfit._core.contracts import KnownLabels
from fieldfit._features.guide import Guide
from fieldfit._methods.auto.method import AutoLabeller
from fieldfit._methods.auto.neighbours import centred_unit
from fieldfit._methods.auto.strangers import Strangers, Told, stranger_groups
from fieldfit._priors import read_prior
from fieldfit.parts import Batch, Outputs

COUNT, CLASSES = 480, 4


class Fixed(Guide):
    def __init__(self, features, class_vectors=None):
        self.features, self.class_vectors = features, class_vectors

    def __call__(self, indices, images=None):
        return self.features[list(indices)]


def world(kinds, lead=2.0):
    """Of `kinds` clusters, the source model knows the first four."""
    random = torch.Generator().manual_seed(0)
    truth, centres = torch.arange(COUNT) % kinds, torch.randn(8, 64, generator=random)
    features = centres[truth] + 0.6 * torch.randn(COUNT, 64, generator=random)
    logits = lead * one_hot(truth, 8)[:, :CLASSES] + torch.randn(COUNT, CLASSES, generator=random)
    return truth, centres, features, logits


def settled(features, logits, guide, told=None, prior=None):
    labeller = AutoLabeller(guide, prior)
    labeller.told = told or Told()
    labeller.watch(Batch(torch.arange(COUNT)), Outputs(logits, features))
    labeller.settle(0)
    return labeller, Strangers(*labeller.state.strangers)


def targets(labeller):
    return labeller.targets(Batch(torch.arange(COUNT))).labels


def known(indices=(), labels=(), classless=()):
    return KnownLabels(
        *(torch.tensor(x, dtype=torch.long) for x in (indices, labels, classless, ()))
    )


@pytest.mark.parametrize("prior", [None, dict.fromkeys("abcd", 0.25)])
def test_strangers_are_set_aside_and_learn_no_class(prior):
    truth, _, features, logits = world(6)
    prior = prior and read_prior(prior, "abcd", 0)
    labeller, found = settled(features, logits, Fixed(features), prior=prior)
    strange = truth >= CLASSES
    assert found.set_aside.equal(strange)
    assert targets(labeller)[strange].amax(1).mean() < 0.35
    assert targets(labeller)[~strange].argmax(1).equal(truth[~strange])
    groups = stranger_groups(
        lambda i: centred_unit(features[i]), found.unknown, torch.arange(COUNT)
    )
    assert all(len(truth[group].unique()) == 1 for group in groups)
    assert sorted(index for group in groups for index in group) == strange.nonzero()[:, 0].tolist()


def test_none_is_suspected_where_none_is_and_none_is_set_aside_without_a_guide():
    _, _, features, logits = world(4)
    assert settled(features, logits, Fixed(features))[1].unknown.max() < 0.5
    truth, _, features, logits = world(6)
    found = settled(features, logits, None, Told(blank=[3]))[1]
    assert roc_auc_score(truth >= CLASSES, found.unknown) > 0.95
    assert found.set_aside.nonzero().tolist() == found.believed.nonzero().tolist() == [[3]]


def test_a_few_labels_settle_a_whole_group_either_way():
    truth, _, features, logits = world(6)
    told = Told(labels=known([0, 1, 2, 4, 10, 16], [0, 1, 2, 0, 0, 0], classless=[3, 9, 15, 5]))
    aside = settled(features, logits, Fixed(features), told)[1].set_aside
    shares = [float(aside[truth == kind].float().mean()) for kind in range(6)]
    assert shares == pytest.approx([0, 0, 0, 1, 0, 1], abs=0.15)


def test_a_blank_frame_with_a_class_makes_blank_a_class():
    assert Told([1, 2], known([0], [0])).blank_mask(3).tolist() == [False, True, True]
    assert not Told([1, 2], known([1], [0])).blank_mask(3).any()


def test_names_rescue_a_guessing_model_and_arbitrary_ones_change_nothing(caplog):
    truth, centres, features, logits = world(4, lead=0)
    named, _ = settled(features, logits, Fixed(features, 20 * normalize(centres[:CLASSES])))
    assert targets(named).argmax(1).equal(truth)
    assert named.state.evidence.unreliable
    assert named.state.evidence.strong
    truth, centres, features, logits = world(4)
    arbitrary, _ = settled(features, logits, Fixed(features, 20 * normalize(centres[CLASSES:])))
    assert not arbitrary.choices()["names_used"]
    assert targets(arbitrary).equal(targets(settled(features, logits, Fixed(features))[0]))
    assert "--describe" in caplog.text


def test_names_that_belong_to_other_classes_are_not_used(caplog):
    truth, centres, features, logits = world(4)
    swapped, _ = settled(features, logits, Fixed(features, 20 * normalize(centres[[1, 0, 2, 3]])))
    assert targets(swapped).argmax(1).equal(truth)
    assert "fit other classes" in caplog.text


def test_labels_of_none_alone_make_no_stranger_of_a_class():
    truth, _, features, logits = world(6)
    found = settled(features, logits, Fixed(features), Told(labels=known(classless=[4, 10, 16])))[1]
    assert not found.set_aside[truth < CLASSES].any()
