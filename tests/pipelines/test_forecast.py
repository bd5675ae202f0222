import re
from dataclasses import replace
from types import SimpleNamespace

import pytest

import fieldfit
from fieldfit._core.contracts import Recipe, Schedule
from fieldfit._core.options import TrainingOptions
from fieldfit._data.listing import list_images
from fieldfit._models.stages import LastStage
from fieldfit._pipelines import forecast
from fieldfit._tasks.classification.task import Classification
from fieldfit.parts import cross_entropy_term


@pytest.mark.parametrize(
    ("seconds", "frozen", "said"),
    [
        (20, 5, "under a minute."),
        (200, 30, "about 3 minutes."),
        (
            1200,
            60,
            "about 20 minutes. With --train last, it would be about a minute.",
        ),
        (36_000, None, "about 10 hours."),
    ],
)
def test_the_fast_mode_is_named_where_the_time_is_long(caplog, seconds, frozen, said):
    with caplog.at_level("INFO"):
        forecast.Forecast(0, seconds, frozen, "--train last").announce()
    assert caplog.messages == [f"Expected time on this CPU: {said}"]


def test_it_counts_the_passes_of_the_recipe(digit_model, digits, monkeypatch):
    monkeypatch.setattr(forecast, "_forward_seconds", lambda *_: 1.0)
    model, images = fieldfit.load(digit_model), list_images(digits / "few")
    recipe = Recipe(None, [cross_entropy_term(1)], schedule=Schedule(epochs=10))
    guide = SimpleNamespace(preprocessing=lambda _: model.preprocessing, forward=None)

    def passes(recipe, guides=(), frozen=False, stage=None):
        given = model, Classification(), guides, recipe, images
        options = TrainingOptions(freeze_backbone=frozen)
        return forecast.forecast(*given, options, 60, stage).working / 60

    assert passes(recipe) - passes(replace(recipe, remembers=True)) == pytest.approx(9)
    assert passes(recipe, [guide]) - passes(recipe) == pytest.approx(1)
    assert passes(recipe, frozen=True) < 2 < 30 < passes(recipe)
    assert 10 < passes(recipe, stage=LastStage("", (), 0.25)) < 20


def test_it_comes_before_the_work_and_changes_no_result(segmenter, scenes, caplog):
    quiet = fieldfit.adapt(segmenter, scenes / "dusk/images", method="teacher")
    with caplog.at_level("INFO"):
        told = fieldfit.adapt(segmenter, scenes / "dusk/images", method="teacher")
    assert re.match("Expected time on this CPU", caplog.messages[0])
    assert told.predictions.equals(quiet.predictions)
