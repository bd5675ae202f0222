import subprocess
import sys
from pathlib import Path

import pytest
import torch

from fieldfit import InputError
from fieldfit._engine.devices import choose_device, seeded
from fieldfit._engine.optimisers import adam_groups
from fieldfit._models.model import fastest_layout


def test_an_accelerator_gives_the_cpus_results(
    digits, digit_model, scenes, segmenter, guide, tmp_path
):
    """In a process of its own, since a device cannot be uninstalled."""
    script = Path(__file__).with_name("on_device.py")
    command = [sys.executable, script, digits, digit_model, scenes, segmenter, guide, tmp_path]
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    assert finished.returncode == 0, finished.stderr


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a working GPU")
def test_a_gpu_whose_driver_is_too_old_is_left_alone(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with seeded(0, 0):
        assert choose_device("cpu").type == "cpu"
    with pytest.raises(InputError, match="not on this machine"):
        choose_device("cuda")


def test_a_card_without_kernels_is_left_alone(monkeypatch, caplog):
    def no_kernel(*_, device):
        raise RuntimeError("CUDA error: no kernel image is available")

    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", no_kernel)
    assert choose_device("auto").type == "cpu"
    assert "no kernel image" in caplog.text
    with pytest.raises(InputError, match="cannot use --device cuda"):
        choose_device("cuda")


def test_a_gpu_gets_few_groups_of_nearly_the_same_rates():
    rates = [(torch.tensor(rate), rate) for rate in torch.logspace(-4, -3, 100).tolist()]
    groups = adam_groups(rates, shared=True)
    assert (len(groups), len(adam_groups(rates, shared=False))) == (14, 100)
    ratios = torch.stack([p / group["full_rate"] for group in groups for p in group["params"]])
    assert len(ratios) == 100
    assert (ratios - 1).abs().max() < 0.1


def test_apples_gpus_keep_the_standard_layout():
    assert fastest_layout(torch.device("mps")) == torch.contiguous_format
    assert fastest_layout(torch.device("cpu")) == torch.channels_last
