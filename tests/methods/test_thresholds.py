import numpy as np
import pytest
import torch
from torch import nn

from fieldfit._methods.thresholds import ConfidenceHistogram, RareClassCrops
from fieldfit._priors import read_prior
from fieldfit._tasks.classification.task import Classification
from fieldfit.parts import Batch, Labeller, Outputs, RisingShare, Setup, Teacher, Thresholds


def logits(spread=3.0, count=6000):
    noise = torch.randn(count, 3, generator=torch.Generator().manual_seed(0))
    return spread * (noise + torch.tensor([1.0, 0.0, -1.0]))


def settled(rows, prior=None, **options):
    labeller = Thresholds(Setup(Classification(), "abc", prior), **options)
    for chunk in torch.arange(len(rows)).split(500):
        labeller.watch(Batch(chunk), Outputs(rows[chunk]))
    labeller.settle(0)
    return labeller.targets(Batch(torch.arange(len(rows))))


@pytest.mark.parametrize("spread", [0.5, 3.0])
def test_streamed_thresholds_are_within_one_bin_of_exact_quantiles(spread):
    confidence, predicted = logits(spread).double().softmax(1).max(1)
    histogram = ConfidenceHistogram(3)
    for chunk in torch.arange(6000).split(700):
        histogram.add(predicted[chunk], confidence[chunk].log())
    wanted = (0.3 * predicted.bincount()).ceil()
    for k, threshold in enumerate(histogram.log_thresholds(wanted).double().exp()):
        exact = confidence[predicted == k].sort(descending=True).values[int(wanted[k]) - 1]
        assert -1e-3 <= exact.logit() - threshold.logit() <= 0.011


def test_each_class_labels_its_own_share():
    rows = logits()
    targets = settled(rows)
    chosen = targets.labels[targets.weights > 0].bincount()
    np.testing.assert_allclose(chosen / rows.argmax(1).bincount(), 0.2, atol=0.005)


def test_saturated_classes_keep_their_labels():
    assert settled(100 * torch.eye(3).repeat(5, 1)).weights.all()


def test_the_share_rises_to_its_limit():
    assert [RisingShare().at(r) for r in (0, 2, 9)] == pytest.approx([0.2, 0.3, 0.5])


def test_a_prior_steers_the_labelled_shares():
    prior = read_prior({"a": {"max": 0}, "c": {"min": 0.6}}, "abc")
    targets = settled(logits(), prior)
    counts = targets.labels[targets.weights > 0].bincount(minlength=3)
    assert counts[0] == 0
    assert (counts[2] / counts.sum()).item() == pytest.approx(0.6, abs=0.02)


def test_soft_labels_keep_the_hard_ones_on_top():
    hard, soft = settled(logits()), settled(logits(), softness=0.25)
    assert torch.equal(soft.labels.argmax(1), hard.labels)
    assert torch.equal(soft.weights, hard.weights)


def test_most_crops_centre_on_a_rare_class():
    predicted = torch.zeros(40, 50, dtype=torch.int64)
    predicted[9, 37] = 1
    places = RareClassCrops()
    places.watch(Batch(torch.tensor([0]), grid=(40, 50)), predicted.flatten(), 3)
    places.settle(torch.tensor([0.9995, 0.0005, 0.0]))
    torch.manual_seed(0)
    centres = places.centres(torch.zeros(500, dtype=torch.int64))
    aimed = centres[~centres[:, 0].isnan()]
    assert len(aimed) / 500 == pytest.approx(0.8, abs=0.05)
    assert torch.allclose(aimed, torch.tensor([0.5, -0.525]))


def test_the_teacher_is_a_moving_average():
    student = nn.Linear(1, 1, bias=False)
    nn.init.zeros_(student.weight)
    teacher = Teacher(Labeller(), momentum=0.9)
    teacher.start(student, None)
    nn.init.ones_(student.weight)
    for _ in range(3):
        teacher.after_step(student)
    assert teacher.judge(student).weight.item() == pytest.approx(1 - 0.9**3)
