import json

import pytest
import torch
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
    monkeypatch.setattr("fieldfit._methods.auto.DEFAULT_GUIDE", "nobody/no-such-guide")
    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv2d(1, 4, 7, 7), nn.Flatten(), nn.Linear(64, 2))
    options = {"classes": ["a", "b"], "image_size": 28, "mean": 0.5, "std": 0.5, "epochs": 1}
    fieldfit.adapt(module, digits / "few", out=tmp_path / "none", guide="None", **options)
    assert "guide" not in caplog.text
    fieldfit.adapt(module, digits / "few", out=tmp_path / "default", **options)
    assert "Going on without a guide" in caplog.text
    assert contents(tmp_path / "default/model") == contents(tmp_path / "none/model")
    with pytest.raises(fieldfit.InputError, match=r"cannot be reached.*--guide none"):
        fieldfit.adapt(module, digits / "few", guide="nobody/no-such-guide", **options)
