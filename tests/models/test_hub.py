"""The hub's client is replaced or offline here: nothing is downloaded."""

from types import SimpleNamespace

import huggingface_hub
import pytest
from models import tiny

from fieldfit._api.models import load
from fieldfit._core.errors import InputError, RunError
from fieldfit._core.preprocessing import PreprocessingOptions
from fieldfit._models.networks.building import build_model


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


def serve(monkeypatch, folder, download):
    files = [SimpleNamespace(rfilename=file.name) for file in folder.iterdir()]
    info = SimpleNamespace(siblings=files)
    monkeypatch.setattr(huggingface_hub, "model_info", lambda name, timeout: info)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    size = SimpleNamespace(size=88_000_000)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", lambda url: size)


def test_a_hub_name_opens_and_its_download_is_announced(monkeypatch, tmp_path, caplog):
    tiny.timm_folder(tmp_path / "served")
    serve(monkeypatch, tmp_path / "served", lambda name, file: str(tmp_path / "served" / file))
    assert load("acme/defects").classes == tiny.CLASSES
    assert "Downloading acme/defects (88 MB)" in caplog.text


def test_a_broken_download_says_to_try_again(monkeypatch, tmp_path):
    def download(name, file):
        raise ConnectionResetError("reset by peer")

    tiny.timm_folder(tmp_path / "served")
    serve(monkeypatch, tmp_path / "served", download)
    with pytest.raises(RunError, match=r"acme/defects \(reset by peer\).*again"):
        load("acme/defects")


def test_a_cached_model_opens_offline(tmp_path):
    repository, commit = tmp_path / "cache" / "models--acme--defects", "0" * 40
    tiny.timm_folder(repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    assert load("acme/defects").classes == tiny.CLASSES


def test_an_unreachable_hub_gives_the_way_out():
    with pytest.raises(InputError, match=r"cannot be reached.*hf download acme/defects"):
        load("acme/defects")
    for arch in ("resnet18.a1_in1k", "fpn", "facebook/dinov2-small"):
        with pytest.raises(InputError, match=r"cannot be reached.*hf download"):
            build_model(arch, tiny.CLASSES, PreprocessingOptions(), pretrained=True)


def test_an_unknown_name(monkeypatch):
    class NotFoundError(OSError):
        response = SimpleNamespace(status_code=404)

    def model_info(name, timeout):
        raise NotFoundError

    monkeypatch.setattr(huggingface_hub, "model_info", model_info)
    with pytest.raises(InputError, match="acme/defcts is no folder here, and no model on the hub"):
        load("acme/defcts")
