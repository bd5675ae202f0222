"""The default method as a user gets it: DINOv2's published weights, and nothing patched."""

import os
import subprocess
import sys

import pandas as pd
import pytest
from support import write_scenes

import fieldfit
from fieldfit._features.guide import DEFAULT_GUIDE


@pytest.fixture(scope="module")
def dinov2():
    """The tests run offline, so another process fetches it into the user's own cache."""
    online = {k: v for k, v in os.environ.items() if k not in ("HF_HUB_OFFLINE", "HF_HUB_CACHE")}
    code = "import huggingface_hub; print(huggingface_hub.snapshot_download("
    code += f"{DEFAULT_GUIDE!r}, allow_patterns=['*.json', '*.safetensors']))"
    done = subprocess.run([sys.executable, "-c", code], env=online, capture_output=True, text=True)
    if done.returncode:
        pytest.skip(f"{DEFAULT_GUIDE} cannot be downloaded.")
    return done.stdout.strip()


def test_a_classifier_learns_from_twenty_answers(digit_model, digits, dinov2, tmp_path):
    files = sorted((digits / "target").rglob("*.png"))
    (site := tmp_path / "site.txt").write_text("\n".join(map(str, files[::4])))
    run = fieldfit.adapt(
        digit_model, site, guide=dinov2, ask=lambda path: path.split("/")[-2], budget=20
    )
    fresh = pd.DataFrame({"path": files[1::4], "label": [file.parent.name for file in files[1::4]]})
    assert fieldfit.evaluate(run, fresh, against=digit_model)["against"]["verdict"] == "better"


def test_a_segmenter_gains_from_its_source_frames(segmenter, scenes, dinov2, tmp_path):
    run = fieldfit.adapt(segmenter, scenes / "dusk", guide=dinov2, source=scenes / "day")
    fresh = write_scenes(tmp_path, 8, seed=7, light=(0.5, 0.35, 0.3))
    assert fieldfit.evaluate(run, fresh, against=segmenter)["against"]["verdict"] == "better"
