"""Where the arithmetic runs, in which precision, and with which random numbers."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from fieldfit._core.contracts import Forward, Outputs
from fieldfit._core.errors import InputError, RunError, gist
from fieldfit._core.progress import log


def choose_device(name: str) -> torch.device:
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if name == "auto":
        if accelerator and (fault := _fault_of(accelerator)):
            log.warning(f"Using the CPU: this build of PyTorch cannot use the GPU ({fault}).")
            return torch.device("cpu")
        return accelerator or torch.device("cpu")
    count = torch.accelerator.device_count() if accelerator else 0
    known = ["cpu"]
    if accelerator:
        known += [accelerator.type, *(f"{accelerator.type}:{index}" for index in range(count))]
    if name.lower() not in known:
        unusable = not accelerator and torch.cuda.device_count()
        hint = " Its NVIDIA driver may be too old for this build of PyTorch." if unusable else ""
        raise InputError(
            f"--device '{name}' is not on this machine.{hint} Use auto or {', '.join(known)}."
        )
    if fault := _fault_of(device := torch.device(name.lower())):
        raise InputError(
            f"This build of PyTorch cannot use --device {name} ({fault}). Install a build for that "
            "GPU from pytorch.org, or give --device cpu."
        )
    return device


def _fault_of(device: torch.device) -> str | None:
    """A card counts as available even if the installed build has no kernels for it."""
    try:
        torch.ones(1, device=device).exp().item()
    except RuntimeError as error:
        return gist(error)
    return None


@contextmanager
def seeded(seed: int, stage: int) -> Iterator[None]:
    """Random numbers that depend on the seed and the stage alone. The caller's are put back."""
    # A driver that is too old for the wheel still counts its GPUs.
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    deterministic, torch.backends.cudnn.deterministic = torch.backends.cudnn.deterministic, True
    try:
        with torch.random.fork_rng(devices=range(gpus)):
            state = np.random.SeedSequence([seed, stage % 2**32]).generate_state(1)
            torch.manual_seed(int(state[0]))
            yield
    finally:
        torch.backends.cudnn.deterministic = deterministic


@contextmanager
def explaining_memory_errors() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        symptoms = ("out of memory", "can't allocate memory", "not enough memory", "bad_alloc")
        known = isinstance(error, MemoryError | torch.OutOfMemoryError)
        if not (known or any(symptom in str(error) for symptom in symptoms)):
            raise
        raise RunError(
            "Out of memory. Lower --batch-size or --image-size, or add --freeze-backbone."
        ) from error


def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        with torch.cuda.device(device):
            return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()  # noqa: SLF001


def in_bfloat16(network: Forward) -> Forward:
    """The weights stay in float32, and so do the outputs, whose exponentials the losses take."""

    def forward(inputs: Tensor) -> Outputs:
        with torch.autocast(inputs.device.type, torch.bfloat16):
            logits, features = network(inputs)
        return Outputs(logits.float(), None if features is None else features.float())

    return forward
