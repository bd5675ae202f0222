from itertools import combinations, product

import numpy as np
import pytest

from fieldfit._assess.drift import Described, _energies, compare

CENTRES = np.random.default_rng(0).normal(size=(4, 30))


def draw(random, count, shares=None, offset=0.0):
    labels = random.choice(4, count, p=shares)
    return Described(CENTRES[labels] + random.normal(size=(count, 30)) + offset, labels)


def test_the_energy_distance_is_its_definition():
    points = np.random.default_rng(0).normal(size=9)
    first, second, is_new = points[:4], points[4:], np.arange(9)[None] >= 4
    between = np.mean([abs(a - b) for a, b in product(first, second)])
    within = sum(np.mean([abs(a - b) for a, b in combinations(x, 2)]) for x in (first, second))
    found = _energies(abs(points - points[:, None]), ~is_new, is_new)
    assert found == pytest.approx([1 - within / (2 * between)], abs=1e-5)


def test_p_values_are_not_too_small_without_a_shift():
    random = np.random.default_rng(0)
    found = [compare(draw(random, 20), draw(random, 30)) for _ in range(100)]
    assert sum(each.p_value < 0.2 for each in found) <= 28
    assert sum(each.changed is not None for each in found) <= 3


@pytest.mark.parametrize(
    ("change", "said"), [({"shares": [0.7, 0.1, 0.1, 0.1]}, "mix"), ({"offset": 0.6}, "images")]
)
def test_it_says_what_changed(change, said):
    random = np.random.default_rng(0)
    assert compare(draw(random, 200), draw(random, 100, **change)).changed == said


def test_a_shift_that_makes_the_model_say_one_class_is_no_change_of_mix():
    random = np.random.default_rng(0)
    shifted = draw(random, 100, offset=1)._replace(labels=np.zeros(100, int))
    assert compare(draw(random, 200), shifted).changed == "images"


def test_a_trifle_is_certain_and_no_drift():
    random = np.random.default_rng(0)
    first, second = (
        Described(random.normal(offset, size=(600, 30)), np.zeros(600, int)) for offset in (0, 0.12)
    )
    found = compare(first, second)
    assert (found.p_value < 0.01, found.changed) == (True, None)


def test_images_that_are_all_alike_are_the_same():
    alike = Described(np.ones((8, 3)), np.zeros(8, int))
    assert compare(alike, alike)[:3] == (None, 0, 1)
