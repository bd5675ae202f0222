import json

import pytest
from support import contents
from torch import nn

import fieldfit


def test_the_guide_is_weighed_and_is_no_part_of_the_result(digit_model, digits, guide, tmp_path):
    run = fieldfit.adapt(digit_model, digits / "target", out=tmp_path, guide=guide, epochs=1)
    record = json.loads((tmp_path / "run.json").read_text())
    assert record["settings"]["method_settings"] == {"guide": str(guide)}
    assert record["settings"]["loaded_guides"] == [str(guide)]  # which ranks compare
    assert record["choices"]["guide_trust"] < 0.5  # its weights are random
    assert (
        run.model.network.state_dict().keys()
        == fieldfit.load(digit_model).network.state_dict().keys()
    )


def test_offline_the_default_guide_is_done_without_and_a_named_one_is_refused(
    digits, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr("fieldfit._methods.auto.method.DEFAULT_GUIDE", "nobody/no-such-guide")
    module = nn.Sequential(nn.Conv2d(1, 4, 7, 7), nn.Flatten(), nn.Linear(64, 2))
    options = {"classes": ["a", "b"], "image_size": 28, "mean": 0.5, "std": 0.5, "epochs": 1}
    fieldfit.adapt(module, digits / "few", out=tmp_path / "none", guide="None", **options)
    assert "guide" not in caplog.text
    fieldfit.adapt(module, digits / "few", out=tmp_path / "default", **options)
    assert "Going on without a guide" in caplog.text
    assert contents(tmp_path / "default/model") == contents(tmp_path / "none/model")
    with pytest.raises(fieldfit.InputError, match=r"cannot be reached.*--guide none"):
        fieldfit.adapt(module, digits / "few", guide="nobody/no-such-guide", **options)


@pytest.mark.parametrize(("settings", "method"), [({}, "auto"), ({"alpha": 0.05}, "crst-ebm")])
def test_with_source_images_a_setting_of_crst_ebm_still_chooses_it(
    digit_model, digits, tmp_path, settings, method
):
    options = {"source": digits / "few", "settings": settings, "epochs": 1}
    fieldfit.adapt(digit_model, digits / "few", out=tmp_path, **options)
    assert json.loads((tmp_path / "run.json").read_text())["settings"]["method"] == method


def test_the_guide_sees_the_source_images_with_their_labels(
    digit_model, digits, guide, monkeypatch
):
    seen = []

    def spy(answers, target, examples, labels):
        seen.append((len(target), len(examples), labels.bincount().tolist()))
        return answers

    monkeypatch.setattr("fieldfit._methods.auto.method.with_source_centroids", spy)
    monkeypatch.setattr("fieldfit._pipelines.planning.LARGE_CLASS", 8)
    fieldfit.adapt(digit_model, digits / "few", source=digits / "source", guide=guide, epochs=1)
    assert seen == [(60, 80, [8] * 10)]
