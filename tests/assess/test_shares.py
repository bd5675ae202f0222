import numpy as np

import fieldfit
from fieldfit._assess.shares import collapsed, share_warnings
from fieldfit._priors import read_prior

CLASSES = ("a", "b", "c", "d")


def test_what_a_prior_expects_is_not_warned_of():
    before, after = np.array([30, 30, 30, 10]), np.array([1, 2, 2, 95])
    prior = read_prior({"d": {"min": 0.9}}, CLASSES, 0.1)
    assert not share_warnings(before, after, CLASSES, prior, prior_used=True)
    assert "grown sharply" in " ".join(
        share_warnings(before, after, CLASSES, prior, prior_used=False)
    )


def test_warnings_name_the_classes():
    before, after = np.array([30, 30, 30, 10]), np.array([1, 2, 2, 95])
    text = " ".join(share_warnings(before, after, CLASSES, None))
    assert "collapsed onto few classes: d takes 95%" in text
    assert "shrunk sharply: a (30.0% to 1.0%)" in text
    assert "grown sharply: d (10.0% to 95.0%)" in text
    assert not share_warnings(before, before + 1, CLASSES, None)
    prior = read_prior({"d": {"min": 0.9}}, CLASSES, 0.1)
    assert not collapsed(before, after, prior)
    assert "80% of the original model's labels" in share_warnings(before, before, CLASSES, prior)[0]


def test_im_on_three_classes_is_called_worse_and_the_default_does_no_harm(
    digit_model, digits, tmp_path
):
    files = [file for digit in "036" for file in (digits / "source" / digit).iterdir()]
    (tmp_path / "list.txt").write_text("\n".join(map(str, files)))
    shot, auto = (
        fieldfit.adapt(digit_model, tmp_path / "list.txt", method=method, epochs=40)
        for method in ("shot", None)
    )
    assert shot.verdict == "worse", shot.reasons
    assert (shot.predictions["label"] != shot.predictions["source_label"]).mean() > 0.1
    assert (auto.predictions["label"] != auto.predictions["source_label"]).mean() < 0.03
