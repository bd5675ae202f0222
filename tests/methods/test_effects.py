"""Each method, by what it does on a small real shift."""

import json

import pytest
import torch
from support import accuracy
from torch import nn

import fieldfit

EVEN = {str(digit): 0.1 for digit in range(10)}


@pytest.mark.parametrize("method", ["auto", "shot", "kshot", "es", "eks", "transda", "e-transda"])
def test_source_free_methods_help(digit_model, digits, method):
    prior = EVEN if "k" in method else None
    run = fieldfit.adapt(digit_model, digits / "target", method=method, prior=prior, epochs=4)
    assert accuracy(run) > accuracy(run, "source_label") + 0.15


@pytest.mark.parametrize("method", ["cbst", "crst", "cbst-ebm", "crst-ebm"])
def test_self_training_helps(digit_model, digits, method):
    source = digits / "source"
    run = fieldfit.adapt(digit_model, digits / "target", method=method, source=source, epochs=4)
    assert accuracy(run) > accuracy(run, "source_label") + 0.1


def test_a_prior_keeps_im_from_inventing_absent_classes(digit_model, digits, tmp_path):
    files = [file for digit in "012" for file in (digits / "target" / digit).iterdir()]
    (tmp_path / "list.txt").write_text("\n".join(map(str, files)))
    prior = {str(digit): {"max": 0} for digit in range(3, 10)}
    blind, told = (
        fieldfit.adapt(digit_model, tmp_path / "list.txt", method=method, prior=p, epochs=20)
        for method, p in (("shot", None), ("kshot", prior))
    )
    assert (
        (blind.predictions["label"] > "2").mean() > 0.2 > (told.predictions["label"] > "2").mean()
    )
    assert accuracy(told) > accuracy(blind) + 0.03


@pytest.mark.parametrize("method", ["auto", "es"])
@pytest.mark.parametrize("frozen", [True, False])
def test_a_users_module_is_helped_whatever_its_logits_and_is_not_changed(
    digit_model, digits, frozen, method
):
    own = fieldfit.load(digit_model)
    head = nn.Linear(256, 10)
    with torch.no_grad():
        head.weight.copy_(20 * own.network.head.weight)
        head.bias.copy_(20 * own.network.head.bias + 300)
    module = nn.Sequential(own.network.backbone, own.network.neck, head)
    weights = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    options = {"classes": own.classes, "image_size": 28, "mean": 0.5, "std": 0.5, "method": method}
    options["guide"] = "none" if method == "auto" else None
    options |= {"freeze_backbone": frozen, "epochs": 15 if frozen else 6}
    run = fieldfit.adapt(module, digits / "target", **options)
    assert accuracy(run) > accuracy(run, "source_label") + 0.1
    assert type(run.model.network) is nn.Sequential
    assert all(torch.equal(weights[name], now) for name, now in module.state_dict().items())


def last_epoch(digit_model, digits, out, **options):
    fieldfit.adapt(digit_model, digits / "few", out=out, **{"epochs": 1} | options)
    return json.loads((out / "run.json").read_text())["history"][-1]


def test_every_setting_changes_the_losses(digit_model, digits, tmp_path):
    es = [
        {},
        {"gamma": 0.2},
        {"gamma": 0.2, "kl": "zong"},
        {"lambda": 2},
        {"im": "p"},
        {"im": "none"},
        {"kl_weight": 0},
    ]
    crst = [{"regulariser": name} for name in ("none", "mrkld", "mrent", "mrl2", "lrent")]
    runs = [{"settings": each, "method": "es"} for each in es]
    runs += [{"settings": each, "method": "crst", "source": digits / "few"} for each in crst]
    losses = [
        last_epoch(digit_model, digits, tmp_path / str(i), **run)["losses"]
        for i, run in enumerate(runs)
    ]
    assert len({json.dumps(each) for each in losses}) == len(runs)


def test_the_energy_term_lowers_the_energy_and_is_stopped_when_it_runs_away(
    digit_model, digits, tmp_path
):
    def energy(alpha):
        options = {"method": "cbst-ebm", "source": digits / "few", "epochs": 12}
        out = tmp_path / str(alpha)
        return last_epoch(digit_model, digits, out, settings={"alpha": alpha}, **options)[
            "mean_energy"
        ]

    assert energy(0.5) < energy(0) - 0.2
    with pytest.raises(fieldfit.RunError, match="logits grew without bound"):
        energy(500)
    assert not (tmp_path / "500").exists()
