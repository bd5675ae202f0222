import pytest
import torch
from teacher.world import World

from fieldfit._assess.accuracy import Answers, accuracy_estimate

CLASSES = "abcdef"


def estimate_of(teacher, labels, unseen=None):
    rows = teacher.judged[::5]
    unseen = torch.ones(len(labels), dtype=torch.bool) if unseen is None else unseen
    return accuracy_estimate(teacher, Answers(rows, labels[rows]), unseen, CLASSES)


@pytest.mark.parametrize("guide", [0.5, 1.2, 1.6])
def test_the_intervals_hold_the_true_accuracies(guide):
    world, held = World(guide=guide), []
    for start in range(0, 500, 50):
        teacher = world.taught(range(start, start + 50))
        labels = teacher.probabilities.argmax(1).where(torch.rand(600) > 0.2, 0)
        found = estimate_of(teacher, labels)
        for own, said in ((found, labels), (found["source"], world.logits.argmax(1))):
            truth = float((said == world.truth)[teacher.judged].float().mean())
            held.append(own["interval"][0] <= truth <= own["interval"][1])
            assert own["interval"][1] - own["interval"][0] < 0.4
    assert sum(held) >= 18


def test_a_class_that_is_never_given_has_no_recall_and_one_without_labels_no_figure():
    world = World()
    teacher = world.taught([index for index in range(60) if index % 6 != 5])
    by_class = estimate_of(teacher, world.truth.where(world.truth != 1, 0))["by_class"]
    assert by_class["b"]["accuracy"] == 0 < 0.8 < by_class["c"]["accuracy"]
    assert by_class["b"]["source"]["accuracy"] > 0.3
    assert by_class["f"] is None


def test_there_is_no_figure_without_evidence():
    world, shuffled = World(), torch.randint(6, (50,))
    for teacher in (
        world.teacher(),
        world.taught(range(0, 120, 6)),
        world.taught(range(50), shuffled),
    ):
        assert estimate_of(teacher, world.truth) is None
    assert estimate_of(world.taught(range(50)), world.truth, torch.arange(600) < 60) is None
