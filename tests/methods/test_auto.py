import json

import numpy as np
import pytest
import torch
from PIL import Image
from support import contents
from torch import nn

import fieldfit
from fieldfit._methods.student import SCHEDULES, Hints, Lesson
from fieldfit._pipelines import classifier
from fieldfit._pipelines.students import teaching
from fieldfit.parts import Outputs, Step, Targets


def test_the_guide_is_recorded_and_is_no_part_of_the_result(digit_model, digits, guide, tmp_path):
    run = fieldfit.adapt(digit_model, digits / "target", out=tmp_path, guide=guide, epochs=1)
    record = json.loads((tmp_path / "run.json").read_text())
    assert record["settings"]["method_settings"] == {"guide": f".../{guide.name}"}
    assert record["settings"]["loaded_guides"] == [f".../{guide.name}"]  # which ranks compare
    assert (
        run.model.network.state_dict().keys()
        == fieldfit.load(digit_model).network.state_dict().keys()
    )


def test_offline_the_default_guide_is_done_without_and_a_named_one_is_refused(
    digits, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr("fieldfit._methods.student.DEFAULT_GUIDE", "nobody/no-such-guide")
    module = nn.Sequential(nn.Conv2d(1, 4, 7, 7), nn.Flatten(), nn.Linear(64, 2))
    options = {"classes": ["a", "b"], "image_size": 28, "mean": 0.5, "std": 0.5, "epochs": 1}
    fieldfit.adapt(module, digits / "few", out=tmp_path / "none", guide="None", **options)
    assert "guide" not in caplog.text
    fieldfit.adapt(module, digits / "few", out=tmp_path / "default", **options)
    assert "Going on without a guide" in caplog.text
    assert contents(tmp_path / "default/model") == contents(tmp_path / "none/model")
    with pytest.raises(fieldfit.InputError, match=r"cannot be reached.*--guide none"):
        fieldfit.adapt(module, digits / "few", guide="nobody/no-such-guide", **options)


def test_a_setting_does_not_change_the_default_method(digit_model, digits):
    with pytest.raises(fieldfit.InputError, match="--method auto: it has no setting 'alpha'"):
        fieldfit.adapt(digit_model, digits / "few", source=digits / "few", settings={"alpha": 0.05})


def test_the_guide_sees_the_source_images_with_their_labels(
    digit_model, digits, guide, monkeypatch
):
    seen, fit = [], classifier.fit_teacher
    monkeypatch.setattr(classifier, "fit_teacher", lambda *x: seen.append(x[2]) or fit(*x))
    monkeypatch.setattr("fieldfit._pipelines.planning.EXAMPLES_PER_CLASS", 8)
    fieldfit.adapt(digit_model, digits / "few", source=digits / "source", guide=guide, epochs=1)
    examples, labels = seen[0].examples
    assert (len(examples), labels.bincount().tolist()) == (80, [8] * 10)


def test_held_out_images_join_once_they_have_tested_the_student(digit_model, digits, monkeypatch):
    drawn, held, targets, make = [], {}, Lesson.targets, teaching.HeldOut

    def watched(rows, test):
        def noted(learner):
            held.update(rows=set(rows.tolist()), after=len(drawn))
            return test(learner)

        return make(rows, noted)

    monkeypatch.setattr(teaching, "HeldOut", watched)
    monkeypatch.setattr(Lesson, "targets", lambda *x: drawn.extend(x[1].indices) or targets(*x))
    count = len(fieldfit.adapt(digit_model, digits / "target", epochs=3).predictions)
    before, after = ({int(i) for i in part} for part in np.split(drawn, [held["after"]]))
    assert held["after"] == 2 * count
    assert len(held["rows"]) > count / 6
    assert (before, after) == (set(range(count)) - held["rows"], set(range(count)))


def test_hints_are_least_where_the_features_give_the_guides():
    own = torch.randn(500, 6)
    hints = Hints.of(3 + 7 * own @ torch.randn(6, 4), own, 1)
    labels = torch.cat([torch.eye(2)[[0] * 500], hints.features], dim=1)

    def losses(features):
        step = Step({"target": Outputs(torch.zeros(500, 2), features)}, {"target": Targets(labels)})
        return [float(term.loss(step)) for term in hints.terms()]

    assert losses(own) == pytest.approx([np.log(2), 0], abs=0.01)
    assert losses(own.roll(1, 0))[1] == pytest.approx(2, abs=0.3)  # two unrelated unit vectors


@pytest.mark.parametrize("labelled", [False, True])
def test_the_last_stage_has_one_rate_unless_the_user_gives_another(
    digit_model, digits, tmp_path, labelled
):
    labels = {f"3/{next(digits.glob('few/3/*')).name}": "3"} if labelled else None
    for name, rate in (("usual", None), ("own", 0.02)):
        options = {"train": "last", "labels": labels, "rate": rate, "epochs": 1}
        fieldfit.adapt(digit_model, digits / "few", out=tmp_path / name, **options)
        settings = json.loads((tmp_path / name / "run.json").read_text())["settings"]
        assert settings["rate"] == (rate or SCHEDULES["last"].rate)


def test_a_shift_that_statistics_undo_is_undone_before_the_model_is_judged(digit_model, digits):
    """In a dim light, the stored statistics make the model give all images one class."""
    own = fieldfit.load(digit_model).network
    files = sorted((digits / "source").rglob("*.png"))[::3]
    images = np.stack([Image.open(file) for file in files])
    pixels, norm = torch.tensor(images) / 127.5 - 1, nn.BatchNorm2d(1)
    norm.running_mean[:], norm.running_var[:] = pixels.mean(), pixels.var()
    norm.bias.data[:], norm.weight.data[:] = pixels.mean(), pixels.std()
    module = nn.Sequential(norm, own.backbone, own.neck, own.head)
    options = {"classes": list("0123456789"), "image_size": 28, "mean": 0.5, "std": 0.5}
    run = fieldfit.adapt(module, 150 + images // 3, guide="none", epochs=3, **options)
    truth = [file.parent.name for file in files]
    was, now = ((run.predictions[name] == truth).mean() for name in ("source_label", "label"))
    assert now > was + 0.2, run.reasons
