import math

import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch import nn
from torch.distributions import Categorical, Dirichlet

import fieldfit
from fieldfit._assess.confidence import (
    calibrated_readout,
    top_class,
    uncertainty_parts,
)
from fieldfit._models.model import Readout


@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
@pytest.mark.parametrize("accuracy", [0.4, 0.95])
def test_the_mean_confidence_meets_the_accuracy_at_any_scale(scale, accuracy):
    logits = scale * (7 + torch.randn(500, 5, generator=torch.Generator().manual_seed(0)))
    top = top_class(logits, calibrated_readout(logits, accuracy))
    assert float(top.confidence.mean()) == pytest.approx(accuracy, abs=1e-3)


@pytest.mark.parametrize("accuracy", [0, 1])
def test_impossible_accuracies_and_flat_logits_give_finite_confidences(accuracy):
    for logits in (torch.zeros(3, 2), torch.eye(3)):
        assert top_class(logits, calibrated_readout(logits, accuracy)).confidence.isfinite().all()


def test_the_parts_of_uncertainty_against_sampling():
    logits = torch.tensor([[2.0, 0, -1], [-3, -3, -3], [30, 29, 0]])
    alphas = logits.double().exp() + 1
    with torch.random.fork_rng():
        torch.manual_seed(0)
        aleatoric = Categorical(Dirichlet(alphas).sample([100_000])).entropy().mean(0)
    epistemic = Categorical(alphas).entropy() - aleatoric
    expected = torch.stack([3 / alphas.sum(1), aleatoric / math.log(3), epistemic / math.log(3)], 1)
    torch.testing.assert_close(
        uncertainty_parts(logits, Readout()), expected.float(), atol=3e-3, rtol=0
    )


def test_calibration_travels_with_the_model_and_changes_no_label(digit_model, digits, tmp_path):
    def adapted(name, **options):
        run = fieldfit.adapt(
            digit_model, digits / "target", out=tmp_path / name, epochs=3, **options
        )
        scores = fieldfit.evaluate(tmp_path / name, digits / "target")
        return run.predictions, scores

    (default, scores), (plain, plain_scores) = adapted("default"), adapted("plain", calibrate=False)
    assert default["label"].equals(plain["label"])
    assert scores["nll"] != plain_scores["nll"]
    assert scores["ece"] < plain_scores["ece"] + 0.02  # this model is nearly calibrated as it is
    again = fieldfit.predict(tmp_path / "default", digits / "target")
    assert again["confidence"].tolist() == pytest.approx(default["confidence"].tolist(), abs=1e-5)
    wrong = default["label"] != default["path"].str[0]
    assert roc_auc_score(wrong, default["uncertainty"]) > 0.75
    parts = fieldfit.uncertainty(tmp_path / "default", digits / "target")
    assert list(parts) == ["path", "vacuity", "aleatoric", "epistemic"]
    assert parts["path"].equals(default["path"])


@pytest.mark.parametrize("scale", [0.2, 5])
def test_calibration_repairs_a_model_that_is_too_sure_or_too_unsure(digit_model, digits, scale):
    own, target = fieldfit.load(digit_model), digits / "target"
    head = nn.Linear(256, 10)
    head.load_state_dict(
        {name: scale * getattr(own.network.head, name) for name in ("weight", "bias")}
    )
    module = nn.Sequential(own.network.backbone, own.network.neck, head)
    options = {"classes": own.classes, "image_size": 28, "mean": 0.5, "std": 0.5, "guide": "none"}
    runs = (
        fieldfit.adapt(module, target, freeze_backbone=True, calibrate=calibrate, **options)
        for calibrate in (True, False)
    )
    calibrated, plain = (fieldfit.evaluate(run.model, target) for run in runs)
    assert calibrated["ece"] < 0.6 * plain["ece"]
    assert calibrated["nll"] < plain["nll"]


def test_a_published_method_keeps_its_read_out_unless_asked(digit_model, digits):
    own, asked = (
        fieldfit.adapt(digit_model, digits / "few", method="es", epochs=1, calibrate=calibrate)
        for calibrate in (None, True)
    )
    assert own.model._readout == Readout(gamma=1.0)
    assert asked.model._readout.calibrated
