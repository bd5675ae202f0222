import subprocess
import sys
from pathlib import Path

import pytest
import torch

from fieldfit import InputError
from fieldfit._engine.devices import choose_device, seeded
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


def test_apples_gpus_keep_the_standard_layout():
    assert fastest_layout(torch.device("mps")) == torch.contiguous_format
    assert fastest_layout(torch.device("cpu")) == torch.channels_last
