import pytest
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from fieldfit._core.contracts import Outputs, Step
from fieldfit._methods.pixels.discriminant import Discriminant, Moments
from fieldfit._methods.terms import bounded_energy_term
from fieldfit._tasks.segmentation.choosing import frames_to_label


def frame(seed):
    torch.manual_seed(seed)
    labels = torch.multinomial(torch.tensor([10.0, 3, 1]), 12 * 15, True).view(12, 15)
    return torch.randn(5, 12, 15) + labels * torch.arange(5.0)[:, None, None] / 4, labels


def test_the_discriminant_is_scikit_learns_with_equal_priors():
    frames = [frame(seed) for seed in range(3)]
    first, second, third = (Moments.of(*each, 3) for each in frames)
    rows = torch.cat([patches.flatten(1).T for patches, _ in frames[:2]])
    labels = torch.cat([each.flatten() for _, each in frames[:2]])
    theirs = LinearDiscriminantAnalysis(solver="lsqr").fit(rows, labels)
    scores = torch.tensor(theirs.decision_function(frames[2][0].flatten(1).T))
    expected = (scores - torch.tensor(theirs.priors_).log()).softmax(1)
    ours = Discriminant(first + second + third - third, 0.0).logits(frames[2][0], (12, 15))
    assert ours.softmax(0).flatten(1).T.numpy() == pytest.approx(expected.numpy(), abs=1e-4)


def test_thinning_keeps_the_means_and_the_covariance():
    whole = Moments.of(*frame(0), 3)
    assert whole.thinned(3).counts.tolist() == [3, 3, 3]
    assert torch.allclose(whole.thinned(3).means, whole.means, atol=1e-5)
    assert torch.allclose(whole.thinned(3).covariance, whole.covariance, atol=1e-5)


def test_the_bounded_energy_ignores_a_common_offset_and_stops_at_the_sources():
    def loss(target, source):
        step = Step({"target": Outputs(target), "source": Outputs(source)}, {})
        return float(bounded_energy_term(1.0).loss(step))

    flat, sure = torch.zeros(4, 3), torch.tensor([[2.0, 0, -1]])
    assert loss(flat, sure) == pytest.approx(2.169846 - 1.098612, abs=1e-5)
    assert loss(flat + 30, sure + 30) == pytest.approx(loss(flat, sure), abs=1e-4)
    assert loss(sure, flat) == 0


def test_the_frames_to_label_cover_a_rare_class_and_skip_labelled_ones():
    shares = torch.tensor([[0.5, 0.5, 0.0]]).repeat(40, 1)
    shares[[17, 30]] = torch.tensor([0.5, 0.49, 0.01])
    assert frames_to_label(shares, None, [])[:2] == [0, 17]  # the order of frames is random
    chosen = frames_to_label(shares, None, [17, 0])
    assert (chosen[:2], len(set(chosen) - {17, 0})) == ([1, 30], 5)
