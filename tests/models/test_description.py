"""fieldfit.json, as someone might edit it."""

import json
import shutil

import pytest

import fieldfit


def edited(model, folder, part, change):
    file = shutil.copytree(model, folder / "model") / "fieldfit.json"
    content = json.loads(file.read_text())
    (content[part] if part else content).update(change)
    file.write_text(json.dumps(content))
    return file.parent


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        ("preprocessing", {"size": 28}, r"preprocessing\.size is 28"),
        ("preprocessing", {"size": [28]}, r"preprocessing\.size.* is missing"),
        ("preprocessing", {"interpolation": "linear"}, "is 'linear'.*'bilinear'"),
        ("preprocessing", {"resize": "stretch"}, "is 'stretch'.*'squash'"),
        ("preprocessing", {"crop_share": 0}, "crop_share is 0.*greater than 0"),
        ("preprocessing", {"crop_share": 87.5}, "crop_share is 87.5"),
        ("preprocessing", {"mean": 0.5}, r"preprocessing\.mean is 0.5"),
        ("preprocessing", {"mean": [0.5, 0.5]}, "mean and std"),
        ("preprocessing", {"mean": [0.5] * 3, "std": [0.5] * 3}, "does not run"),
        ("preprocessing", {"std": [0]}, "std.* is 0.*greater than"),
        ("preprocessing", {"augment": "flip"}, "augment is 'flip'"),
        ("preprocessing", {"sise": [28, 28]}, "sise"),
        ("readout", {"temperature": 0}, "temperature is 0.*greater than"),
        ("readout", {"temperature": float("nan")}, "temperature is nan"),
        ("readout", {"temperature": None}, "temperature is None"),
        ("readout", {"gamma": -1}, "gamma is -1"),
        (None, {"classes": "0123456789"}, "classes is '0123456789'"),
        (None, {"classes": ["a"] * 10}, "classes.*repeat"),
        ("readout", {"temperature": 1e-40}, "temperature is 1e-40"),
        (None, {"library": "keras"}, "library is 'keras'"),
        (None, {"task": "detection"}, "task is 'detection'"),
        (None, {"preprocessing": None}, "preprocessing is None"),
    ],
)
def test_a_wrong_value_is_refused_by_name(digit_model, tmp_path, part, change, message):
    with pytest.raises(fieldfit.InputError, match=rf"fieldfit\.json.*{message}"):
        fieldfit.load(edited(digit_model, tmp_path, part, change))


def test_harmless_edits_are_read(digit_model, tmp_path):
    change = {"classes": list(range(10)), "note": "from line B"}
    assert fieldfit.load(edited(digit_model, tmp_path, None, change)).classes == tuple("0123456789")


def test_a_mean_on_the_scale_of_bytes_is_warned_of(digit_model, tmp_path, caplog):
    fieldfit.load(edited(digit_model, tmp_path, "preprocessing", {"mean": [128]}))
    assert "Divide them by 255" in caplog.text
