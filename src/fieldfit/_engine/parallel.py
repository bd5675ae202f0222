"""A training step on several ranks, with the gradients of one process on the whole batch."""

from collections.abc import Callable, Mapping, Sequence
from inspect import signature
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel
from torch.overrides import TorchFunctionMode

from fieldfit._core.samples import Outputs, Step, Targets
from fieldfit._core.task import Forward
from fieldfit._engine.ranks import gathered, rank, summed
from fieldfit._models.learners import Learner
from fieldfit._models.model import BUILT_IN

_RENAMED = "forward_sync_buffers" in signature(DistributedDataParallel).parameters
_BUFFERS_OPTION = "forward_sync_buffers" if _RENAMED else "broadcast_buffers"


def in_parallel(learner: Learner) -> Forward:
    """Call once it is settled which parameters train."""
    if rank().total == 1:
        return learner
    # A user's network may have a second head, which no loss reads.
    idle_layers = learner.model._origin.kind != BUILT_IN
    options: dict[str, Any] = {_BUFFERS_OPTION: False, "find_unused_parameters": idle_layers}
    wrapped = DistributedDataParallel(learner, **options)

    def forward(inputs: Tensor) -> Outputs:
        with _WholeBatchNorm():
            return wrapped(inputs)

    return forward


def whole_step(step: Step) -> Step:
    def whole(rows: Tensor | None) -> Tensor | None:
        return None if rows is None else gathered(rows)

    return Step(
        {view: Outputs(gathered(o.logits), whole(o.features)) for view, o in step.outputs.items()},
        {view: Targets(gathered(t.labels), whole(t.weights)) for view, t in step.targets.items()},
    )


class _WholeBatchNorm(TorchFunctionMode):
    """torch's SyncBatchNorm needs a GPU, and would replace layers of the user's network."""

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        arguments: Sequence[Any] = (),
        keywords: Mapping[str, Any] | None = None,
    ) -> Any:
        if function is functional.batch_norm and keywords and keywords["training"]:
            function = _batch_norm
        return function(*arguments, **(keywords or {}))


def _batch_norm(
    inputs: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    given_type, inputs = inputs.dtype, inputs.float()  # 16 bits are too few for statistics
    others, by_channel = [0, *range(2, inputs.ndim)], [-1] + [1] * (inputs.ndim - 2)
    own_variance, own_mean = (m.double() for m in torch.var_mean(inputs, others, correction=0))
    moments = torch.stack([torch.ones_like(own_mean), own_mean, own_variance + own_mean.square()])
    count, total, squares = summed(moments * (inputs.numel() // inputs.shape[1]))
    mean = total / count
    mean, variance = mean.to(inputs), (squares / count - mean.square()).to(inputs)
    if running_mean is not None and running_var is not None:
        with torch.no_grad():
            running_mean.lerp_(mean, momentum)
            running_var.lerp_(variance * (count / (count - 1)).to(inputs), momentum)
    scale = (variance + eps).rsqrt() * (1 if weight is None else weight)
    outputs = (inputs - mean.view(by_channel)) * scale.view(by_channel)
    return (outputs if bias is None else outputs + bias.view(by_channel)).to(given_type)
