import json

import numpy as np
import pandas as pd
import pytest

from fieldfit._check.sample import design_of, draw_check_sample, frame_design
from fieldfit._core.task import CLASSIFICATION


def predictions(images, changed):
    return pd.DataFrame(
        {
            "path": [f"{index}.png" for index in range(images)],
            "label": "a",
            "confidence": np.random.default_rng(0).random(images),
            "source_label": ["b"] * changed + ["a"] * (images - changed),
        }
    )


@pytest.mark.parametrize(("images", "changed"), [(900, 200), (900, 12), (900, 0), (20, 5), (1, 1)])
def test_changed_images_come_first_and_no_answer_shows(images, changed):
    sample, record = draw_check_sample(predictions(images, changed), CLASSIFICATION, seed=3)
    indices = {int(path.removesuffix(".png")) for path in sample["path"]}
    assert list(sample) == ["path", "label"]
    assert set(sample["label"]) <= {""}
    assert len(sample) == len(indices) == min(images, 50) * bool(changed)
    assert sum(index < changed for index in indices) == min(changed, 50)
    assert json.loads(json.dumps(record)) == record
    assert sum(stratum["weight"] for stratum in record["strata"]) == pytest.approx(changed / images)


def test_the_file_mixes_changed_images_with_the_others():
    sample, _ = draw_check_sample(predictions(900, 25), CLASSIFICATION, seed=0)
    assert 5 < sum(int(path.removesuffix(".png")) < 25 for path in sample["path"][:25]) < 20


def test_the_draw_follows_the_seed_and_not_the_order_of_rows():
    table = predictions(900, 200)
    assert (
        draw_check_sample(table, CLASSIFICATION, 1)[1]
        == draw_check_sample(table[::-1], CLASSIFICATION, 1)[1]
    )
    assert (
        draw_check_sample(table, CLASSIFICATION, 1)[1]["paths"]
        != draw_check_sample(table, CLASSIFICATION, -2)[1]["paths"]
    )


def test_every_changed_image_has_the_same_chance_and_strata_are_even():
    _, design = design_of(predictions(300, 150), CLASSIFICATION)
    draws = np.array([design.order(seed)[:50] for seed in range(1000)])
    chances = np.bincount(draws.ravel(), minlength=300) / len(draws)
    assert chances[design.changed > 0] == pytest.approx(1 / 3, abs=0.06)
    assert {tuple(sorted(np.bincount(design.strata[draw]))) for draw in draws} == {(16, 17, 17)}


def test_frames_are_drawn_in_proportion_to_what_changed():
    changed = np.array([0.1, 0.0, 0.3, 0.6])
    firsts = [frame_design(changed).order(seed)[0] for seed in range(2000)]
    assert np.bincount(firsts) / len(firsts) == pytest.approx(changed, abs=0.03)
