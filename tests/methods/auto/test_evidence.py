from dataclasses import replace

import pytest
import torch
from scipy.stats import binomtest
from sklearn.metrics import cohen_kappa_score

from fieldfit._methods.auto.evidence import Evidence, HeldOutTest, held_out_test
from fieldfit._methods.auto.neighbours import cohen_kappa, originals
from fieldfit._tasks.classification.evidence import doubt_of_gain, doubt_of_target

STRONG = Evidence(500, 0.2, 0.7, 0.7, 0.7, 0.9, 0.98, 0.95, 0.95)


@pytest.mark.parametrize("seed", range(3))
def test_kappa_is_that_of_scikit_learn(seed):
    one, noise = torch.randint(5, (2, 200), generator=torch.Generator().manual_seed(seed))
    other = torch.where(noise < 3, one, noise)
    assert cohen_kappa(one, other) == pytest.approx(cohen_kappa_score(one, other))


@pytest.mark.parametrize(
    ("change", "step", "informed_step", "doubt"),
    [
        ({}, "consensus", "consensus", None),
        ({"variants": 0.6}, "smooth", "smooth", "no clear, stable clusters"),
        ({"halves": 0.6}, "smooth", "smooth", "no clear, stable clusters"),
        ({"separation": 0.8}, "smooth", "smooth", "no clear, stable clusters"),
        ({"relevance": 0.2}, "keep", "correct", "unreliable"),
        ({"relevance": 0.2, "confidence": 0.3}, "consensus", "consensus", "unreliable"),
        (
            {"relevance": 0.2, "confidence": 0.3, "variants": 0},
            "consensus",
            "consensus",
            "unreliable",
        ),
        (
            {"relevance": 0.2, "confidence": 0.3, "variants": 0.6, "halves": 0.6},
            "keep",
            "correct",
            "unreliable",
        ),
        ({"cohesion": 0.7}, "smooth", "smooth", "no clear, stable clusters"),
        ({"confidence": 0.5, "separation": 0.9}, "consensus", "consensus", None),
        ({"confidence": 0.5, "separation": 0.9, "cohesion": 0.8}, *["consensus"] * 2, "no clear"),
        ({"confidence": 0.5, "halves": 0.7}, "consensus", "consensus", "no clear, stable clusters"),
        ({"confidence": 0.5, "separation": 0.9, "relevance": 0.2}, "keep", "correct", "unreliable"),
        ({"top_share": 0.97}, "keep", "keep", "97% of the images one class"),
        ({"distinct_images": 5}, "keep", "keep", "too few different images"),
    ],
)
def test_the_step_and_its_reason(change, step, informed_step, doubt):
    evidence = replace(STRONG, **change)
    assert (evidence.step(), evidence.step(informed=True)) == (step, informed_step)
    said = doubt_of_target(evidence)
    assert said is None if doubt is None else doubt in said


def test_better_needs_a_wide_lead_and_a_passed_held_out_test():
    def doubt(wrong_before, wrong_after, test=None):
        was, now = (torch.arange(500) >= wrong for wrong in (wrong_before, wrong_after))
        return doubt_of_gain(was, now, test)

    assert doubt(150, 10) is None
    assert doubt(150, 10, test=HeldOutTest(100, 20, 2)) is None
    assert "too small" in doubt(60, 10)
    assert "too small" in doubt(10, 150)
    assert "held out" in doubt(150, 10, test=HeldOutTest(100, 4, 4))


def test_the_held_out_test_is_a_sign_test():
    votes, before, after = torch.tensor([[0, 0, 0, 0, 0], [0, 1, 1, 0, 2], [0, 0, 0, 1, 1]])
    assert held_out_test(votes, before, after) == HeldOutTest(5, 2, 1)
    for won in range(101):
        chance = binomtest(won, 100, alternative="less").pvalue
        assert HeldOutTest(400, won, 100 - won).failed == (chance < 0.025)


def test_near_copies_point_to_their_first():
    random = torch.Generator().manual_seed(0)
    first = torch.randint(300, (400,), generator=random)
    distinct = torch.randn(300, 32, generator=random)
    copies = distinct[first] + 0.02 * torch.randn(400, 32, generator=random)
    found = originals(torch.cat([distinct, copies]))
    assert found.tolist() == [*range(300), *first.tolist()]
    assert not originals(torch.ones(60, 32)).any()


@pytest.mark.parametrize("count", [10, 100, 1000])
def test_copies_are_found_however_many_they_are(count):
    random = torch.Generator().manual_seed(0)
    distinct = torch.randn(30, 32, generator=random)
    copies = distinct[4] + 0.05 * torch.randn(count, 32, generator=random)
    assert originals(torch.cat([distinct, copies])).tolist() == [*range(30), *[4] * count]
