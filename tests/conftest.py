import os
import shutil
import tempfile

import pytest

# Two test files run side by side, so each gets one core.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["HF_HUB_OFFLINE"] = "1"
# No earlier download may change a test.
os.environ["HF_HUB_CACHE"] = (_EMPTY_CACHE := tempfile.TemporaryDirectory()).name
os.environ["FIELDFIT_CACHE"] = (_FEATURES := tempfile.TemporaryDirectory()).name

import torch
from support import write_scenes

import fieldfit


@pytest.fixture(autouse=True)
def seeded():
    """A test's random weights must not depend on the tests that ran before it."""
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def digits(tmp_path_factory):
    """`source/` and `target/` of the demo, and `few/`, six target images of each class."""
    from fieldfit._data.demo_digits import write_demo_images

    folder = tmp_path_factory.mktemp("digits")
    write_demo_images(folder)
    for digit in (folder / "target").iterdir():
        (folder / "few" / digit.name).mkdir(parents=True)
        for file in sorted(digit.iterdir())[:6]:
            shutil.copy(file, folder / "few" / digit.name)
    return folder


@pytest.fixture(scope="session")
def digit_model(digits, tmp_path_factory):
    folder = tmp_path_factory.mktemp("digit-model")
    fieldfit.train(digits / "source", out=folder, arch="lenet", epochs=15)
    return folder


@pytest.fixture
def unguarded(monkeypatch):
    """A default run trains and keeps what it learnt, however little the images say."""
    monkeypatch.setattr("fieldfit._pipelines.classifier.decide", lambda *_, **__: "adapt")


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """Generated frames with masks: `day/`, and the same kind darker and tinted in `dusk/`."""
    folder = tmp_path_factory.mktemp("scenes")
    write_scenes(folder / "day", 24, seed=0)
    write_scenes(folder / "dusk", 8, seed=1, light=(0.5, 0.35, 0.3))
    (folder / "classes.txt").write_text("sky\nground\nbox\n")
    return folder


@pytest.fixture(scope="session")
def segmenter(scenes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("segmenter")
    fieldfit.train(scenes / "day", out=folder, arch="fpn:test_resnet", pretrained=False, epochs=12)
    return folder


@pytest.fixture(scope="session")
def guide(tmp_path_factory):
    """A tiny DINOv2 with random weights."""
    import torch
    import transformers

    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("guide")
    config = transformers.Dinov2Config(hidden_size=24, num_hidden_layers=1, num_attention_heads=2)
    transformers.Dinov2Model(config).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    path = shutil.which("chromium")
    if path is None:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("There is no `chromium` on PATH. On Debian: apt-get install chromium.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def interrupt(monkeypatch):
    """Runs a command until just after its first checkpoint."""
    from fieldfit._engine.history import Checkpoint

    save = Checkpoint.save

    def save_and_stop(self, history):
        save(self, history)
        raise KeyboardInterrupt

    def run(command, *arguments, **options):
        with monkeypatch.context() as patch:
            patch.setattr(Checkpoint, "save", save_and_stop)
            with pytest.raises(KeyboardInterrupt):
                command(*arguments, **options)

    return run
