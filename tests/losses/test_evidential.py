import mpmath
import pytest
import torch
from torch.distributions import Dirichlet, kl_divergence

from fieldfit._losses import calibrated_log_softmax, entropy, evidential_kl, evidential_nll

FIRST = torch.tensor([0])


@pytest.mark.parametrize(
    ("gamma", "q", "expected"),
    [
        (1.0, [0.713541, 0.170112, 0.116347], [0.337515, 0.076727, 0.076727, 0.792433]),
        (0.2, [0.811062, 0.128247, 0.060691], [0.209411, 0.095043, 0.411371, 0.603292]),
    ],
)
def test_worked_example(gamma, q, expected):
    logits = torch.tensor([[2.0, 0.0, -1.0]])
    log_q = calibrated_log_softmax(logits, gamma)
    values = [
        evidential_nll(logits, FIRST, gamma),
        evidential_kl(logits, FIRST, gamma, "printed"),
        evidential_kl(logits, FIRST, gamma, "zong"),
        entropy(log_q),
    ]
    assert log_q.exp()[0].tolist() == pytest.approx(q, abs=2e-6)
    assert [value.item() for value in values] == pytest.approx(expected, abs=2e-6)


@pytest.mark.parametrize(("wrong", "kl"), [(30, 778.6025), (40, 1078.6025), (80, 2278.6025)])
def test_one_huge_wrong_logit(wrong, kl):
    logits = torch.zeros(1, 31)
    logits[0, 1] = wrong
    assert 31 * evidential_kl(logits, FIRST, 1.0).item() == pytest.approx(kl, rel=1e-6)


def test_kl_agrees_with_torch_distributions_on_small_logits():
    logits = 2 * torch.randn(50, 7, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    labels = torch.arange(50) % 7
    alpha = (logits.exp() + 0.2).scatter(1, labels[:, None], 1.0)
    expected = kl_divergence(Dirichlet(alpha), Dirichlet(torch.ones_like(alpha))) / 7
    torch.testing.assert_close(evidential_kl(logits, labels, 0.2), expected, rtol=1e-6, atol=1e-7)


def textbook_loss(logits, lam, form):
    alpha = [mpmath.exp(logit) + lam for logit in logits]
    tilde = [mpmath.mpf(1)] + [a / (lam if form == "zong" else 1) for a in alpha[1:]]
    total = sum(tilde)
    kl = mpmath.loggamma(total) - mpmath.loggamma(len(tilde))
    kl += sum(
        (a - 1) * (mpmath.digamma(a) - mpmath.digamma(total)) - mpmath.loggamma(a) for a in tilde
    )
    return mpmath.log(sum(alpha) / alpha[0]) + kl / len(tilde)


@pytest.mark.parametrize("form", ["printed", "zong"])
@pytest.mark.parametrize("lam", [0.2, 1.0, 1.5])
def test_value_and_gradient_match_mpmath_in_float32(lam, form):
    random = torch.rand(6, 4, generator=torch.Generator().manual_seed(1)) * 2 - 1
    extremes = [[80, 80, 80, 80], [-80, -80, -80, -80], [-80, 80, 0, 2.94], [80, -80, 3, 2.99]]
    rows = torch.cat(
        [random * torch.tensor([1, 4, 6, 20, 80, 80])[:, None], torch.tensor(extremes)]
    )
    rows.requires_grad_()
    labels = FIRST.repeat(len(rows))
    losses = evidential_nll(rows, labels, lam) + evidential_kl(rows, labels, lam, form)
    losses.sum().backward()
    with mpmath.workdps(90):
        step = mpmath.mpf("1e-20")
        for row, loss, gradient in zip(rows.tolist(), losses.tolist(), rows.grad, strict=True):
            exact = textbook_loss(row, lam, form)
            moved = [[x + step * (i == k) for i, x in enumerate(row)] for k in range(4)]
            slopes = [float((textbook_loss(each, lam, form) - exact) / step) for each in moved]
            assert loss == pytest.approx(float(exact), rel=1e-5, abs=1e-5)
            assert gradient.tolist() == pytest.approx(slopes, rel=1e-4, abs=2e-5)
