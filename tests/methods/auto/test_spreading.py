import pytest
import torch
from sklearn.kernel_ridge import KernelRidge
from torch.nn.functional import one_hot

from fieldfit._core.contracts import KnownLabels
from fieldfit._methods.auto import constants, spreading
from fieldfit._methods.auto.neighbours import centred_unit

NOTHING = torch.zeros(0, dtype=torch.long)


def clusters(count=400, classes=5, noise=1.0):
    random = torch.Generator().manual_seed(0)
    truth = torch.arange(count) % classes
    centres = torch.randn(classes, 24, generator=random)
    return centred_unit(centres[truth] + noise * torch.randn(count, 24, generator=random)), truth


def spread(features, initial, indices, labels, originals=None):
    known = KnownLabels(indices, labels, NOTHING, NOTHING)
    originals = torch.arange(len(features)) if originals is None else originals
    return spreading.spread_labels(features.__getitem__, initial, originals, known)


def accuracy(found, truth):
    return float((found.probabilities.argmax(1) == truth).float().mean())


@pytest.mark.parametrize("smoothed", [False, True])
def test_the_kernel_is_a_covariance(smoothed):
    whole = spreading.kernel(clusters(60)[0], 60, smoothed)
    torch.testing.assert_close(whole, whole.T)
    assert torch.linalg.eigvalsh(whole).min() > 0
    assert float(whole.diagonal().mean()) == pytest.approx(1)


def test_leaving_one_out_is_refitting_without_it():
    features, truth = clusters(20)
    matrix, initial = spreading.kernel(features, 20, True), one_hot(truth.roll(1)).float()
    fit = spreading._leave_one_out(matrix, one_hot(truth).float(), initial, torch.full([20], 0.03))
    mean = fit.weight * initial + (1 - fit.weight) / 5
    for row in range(20):
        rest = torch.arange(20) != row
        ridge = KernelRidge(0.03, kernel="precomputed")
        ridge.fit(matrix[rest][:, rest].numpy(), (one_hot(truth) - mean)[rest].numpy())
        scores = mean[row] + torch.tensor(ridge.predict(matrix[row, rest][None].numpy())[0])
        torch.testing.assert_close(
            fit.left_out[row], (fit.scale * scores).softmax(0).float(), atol=1e-3, rtol=0
        )


def test_each_choice_lowers_the_total_variance_most():
    features, _ = clusters(30)
    matrix = spreading.kernel(features, 30, False).double()

    def variance(rows):
        given = matrix[rows][:, rows] + constants.CHOICE_NOISE * torch.eye(len(rows))
        return (matrix - matrix[rows].T @ given.inverse() @ matrix[rows]).diagonal()[3:].sum()

    expected = [0, 1, 2]
    for _ in range(6):
        expected.append(min(set(range(30)) - set(expected), key=lambda r: variance([*expected, r])))
    assert spreading.choose_images(features, 3, torch.ones(30), 6) == expected[3:]


def test_the_first_choices_visit_every_cluster():
    features, truth = clusters()
    assert len(truth[spreading.choose_images(features, 0, torch.ones(400), 5)].unique()) == 5


def test_a_few_labels_rename_swapped_clusters_and_leave_the_others():
    features, truth = clusters()
    swapped = one_hot(torch.tensor([1, 0, 2, 3, 4])[truth]).float()
    chosen = torch.tensor(spreading.choose_images(features, 0, torch.ones(400), 15))
    assert accuracy(spread(features, swapped, chosen, truth[chosen]), truth) > 0.95


def test_classes_without_a_label_keep_their_label_free_result():
    features, truth = clusters(classes=20)
    found = spread(features, one_hot(truth).float(), torch.arange(3), truth[:3])
    assert accuracy(found, truth) == 1


def test_wrong_labels_are_outvoted_and_stand_out():
    features, truth = clusters()
    chosen = torch.tensor(spreading.choose_images(features, 0, torch.ones(400), 50))
    labels = truth[chosen]
    labels[::10] = (labels[::10] + 1) % 5
    found = spread(features, torch.full((400, 5), 0.2), chosen, labels)
    assert accuracy(found, truth) > 0.95
    support = found.fit.left_out[range(50), labels]
    assert sorted(support.argsort()[:5].tolist()) == [0, 10, 20, 30, 40]


def test_no_matrix_is_larger_than_a_block_and_copies_follow_their_original(monkeypatch):
    sizes, kernel = [], spreading.kernel
    monkeypatch.setattr(constants, "KERNEL_BLOCK", 100)
    monkeypatch.setattr(
        spreading, "kernel", lambda x, *a, **k: sizes.append(len(x)) or kernel(x, *a, **k)
    )
    features, truth = clusters()
    originals = torch.arange(400)
    originals[-1] = 20
    found = spread(features, torch.full((400, 5), 0.2), torch.arange(20), truth[:20], originals)
    assert max(sizes) <= 120
    assert accuracy(found, truth) > 0.95
    assert found.probabilities[-1].equal(found.probabilities[20])
