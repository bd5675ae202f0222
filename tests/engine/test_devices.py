import subprocess
import sys
from pathlib import Path


def test_an_accelerator_gives_the_cpus_results(
    digits, digit_model, scenes, segmenter, guide, tmp_path
):
    """In a process of its own, since a device cannot be uninstalled."""
    script = Path(__file__).with_name("on_device.py")
    command = [sys.executable, script, digits, digit_model, scenes, segmenter, guide, tmp_path]
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    assert finished.returncode == 0, finished.stderr
