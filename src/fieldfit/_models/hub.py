"""Fetching a model from the Hugging Face hub, or from its cache, and failing quickly."""

from collections.abc import Iterable
from fnmatch import fnmatch
from pathlib import Path

from fieldfit._core.errors import InputError, RunError, gist
from fieldfit._core.foreign_models import refuse_adapter
from fieldfit._core.options import DESCRIPTION
from fieldfit._core.progress import log

_PATIENCE_SECONDS = 8
_SETTINGS = (
    "config.json",
    "preprocessor_config.json",
    "processor_config.json",
    "fieldfit.json",
    "backbone.json",
)
_TOKENIZER = ("tokenizer*", "*.model", "vocab.*", "merges.txt", "special_tokens_map.json")
_WEIGHTS = ("model*.safetensors*", "pytorch_model*.bin*")  # the first kind that is there


def hub_folder(name: str) -> Path:
    """A local folder with the model's files. A model that was fetched before needs no network."""
    from huggingface_hub import hf_hub_download

    try:
        files = list_files(name)
    except InputError:
        config = cached_file(name, "config.json")
        if config and any(any(config.parent.glob(pattern)) for pattern in _WEIGHTS):
            return config.parent
        raise
    refuse_adapter(files, name)
    kinds = ([file for file in files if fnmatch(file, pattern)] for pattern in _WEIGHTS)
    weights = next(filter(None, kinds), [])
    if "config.json" not in files or not weights:
        raise InputError(
            f"{name} on the hub is no timm, transformers or smp model. Download its weights "
            "file, and give that with --arch and --classes."
        )
    try:
        wanted = [*weights, *(file for file in _SETTINGS if file in files)]
        wanted += [file for file in files if any(fnmatch(file, each) for each in _TOKENIZER)]
        announce_download(name, weights)
        paths = [hf_hub_download(name, file) for file in wanted]
    except Exception as error:  # the HTTP client's own, whose library changes between versions
        raise download_failure(name, error) from error
    return Path(paths[0]).parent


def announce_download(name: str, files: Iterable[str]) -> None:
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    if missing := [file for file in files if cached_file(name, file) is None]:
        size = sum(get_hf_file_metadata(hf_hub_url(name, file)).size or 0 for file in missing)
        log.warning("Downloading %s (%.0f MB) from the Hugging Face hub, once.", name, size / 1e6)


def cached_file(name: str, file: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    try:
        path = try_to_load_from_cache(name, file)
    except ValueError:  # no valid name
        return None
    return Path(path) if isinstance(path, str) else None


def list_files(name: str) -> list[str]:
    """One request with no retries: a download would try for minutes before giving up."""
    from huggingface_hub import model_info

    try:
        info = model_info(name, timeout=_PATIENCE_SECONDS)
    except Exception as error:
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403, 404) or isinstance(error, ValueError):
            raise InputError(
                f"{name} is no folder here, and no model on the hub that you may read. Check the "
                "spelling; for a private or gated model, run 'hf auth login' first."
            ) from error
        raise InputError(
            f"{name} is not on this machine, and the hub cannot be reached ({gist(error)}). "
            "Check the connection and HF_HUB_OFFLINE, or run "
            f"'hf download {name} --local-dir FOLDER' elsewhere and give that folder instead."
        ) from error
    return [file.rfilename for file in info.siblings or ()]


def download_failure(name: str, error: Exception) -> RunError:
    return RunError(
        f"Could not download {name} ({gist(error)}). Check the connection, the free space and, "
        "for a gated model, 'hf auth login', then run the command again."
    )


def names_a_repository(arch: str) -> bool:
    """A folder or a hub name, as against the name of an architecture in a library."""
    if any((Path(arch) / name).is_file() for name in ("config.json", DESCRIPTION, "run.json")):
        return True
    return "/" in arch and not arch.startswith("timm/")


def architecture_folder(arch: str) -> Path:
    """The folder with the config.json that `--arch` names."""
    folder = Path(arch)
    if not folder.exists():
        return hub_folder(arch)
    refuse_adapter([file.name for file in folder.glob("*")], arch)
    if (folder / "config.json").is_file():
        return folder
    raise InputError(
        f"--arch {arch} is no timm or transformers folder. To start a new model, name an "
        "architecture, such as resnet18.a1_in1k. To teach a trained model from labels, run "
        f"fieldfit adapt {arch} IMAGES --labels FILE."
    )
