"""Running a network in 16 bits, on hardware that is faster for it."""

import torch
from torch import Tensor

from fieldfit._core.samples import Outputs
from fieldfit._core.task import Forward


def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def in_bfloat16(network: Forward) -> Forward:
    """The weights stay in float32, and so do the outputs, whose exponentials the losses take."""

    def forward(inputs: Tensor) -> Outputs:
        with torch.autocast(inputs.device.type, torch.bfloat16):
            logits, features = network(inputs)
        return Outputs(logits.float(), None if features is None else features.float())

    return forward
