"""Several processes under torchrun. Without it, every function here does nothing.

All ranks run the same program on the same order of images. Each passes its share through the
network, and the rows are gathered, so labellers and loss terms never know of ranks. A step has the
gradients of one process on the whole batch.
"""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from inspect import signature
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, distributed
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel
from torch.overrides import TorchFunctionMode

from fieldfit._core.contracts import Forward, Outputs, Step, Targets
from fieldfit._core.errors import InputError
from fieldfit._models.model import BUILT_IN, origin_of
from fieldfit._models.splitting import Learner

Value = TypeVar("Value")
_RENAMED = "forward_sync_buffers" in signature(DistributedDataParallel).parameters
_BUFFERS_OPTION = "forward_sync_buffers" if _RENAMED else "broadcast_buffers"


class Rank(NamedTuple):
    number: int = 0
    total: int = 1


# A caller's own process group is none of ours, so torch is never asked.
_own: ContextVar[Rank] = ContextVar("rank", default=Rank())  # noqa: B039


def rank() -> Rank:
    return _own.get()


def join(local_index: int) -> None:
    backend = "gloo"
    if torch.cuda.is_available():
        torch.cuda.set_device(local_index % torch.cuda.device_count())
        backend = "cpu:gloo,cuda:nccl"
    distributed.init_process_group(backend)
    _own.set(Rank(distributed.get_rank(), distributed.get_world_size()))


def leave_group() -> None:
    """The shared work is over. The first rank goes on alone to write, and the others end."""
    index, count = rank()
    if count > 1:
        from_all(None)  # so that none leaves while another still waits for it
        distributed.destroy_process_group()
        _own.set(Rank())
    if index:
        raise SystemExit(0)


def from_all(value: Value) -> list[Value]:
    if rank().total == 1:
        return [value]
    values = [value] * rank().total
    distributed.all_gather_object(values, value)
    return values


def from_first(value: Value) -> Value:
    values = [value]
    if rank().total > 1:
        distributed.broadcast_object_list(values)
    return values[0]


def check_alike(identity: Mapping[str, Any]) -> None:
    first, *others = from_all(identity)
    for index, other in enumerate(others, start=1):
        if names := [name for name in {**first, **other} if first.get(name) != other.get(name)]:
            raise InputError(
                f"Ranks 0 and {index} differ in their {names[0]}. Give every machine the same "
                "command and the same files."
            )


def share(indices: Tensor) -> Tensor:
    index, count = rank()
    return indices.tensor_split(count)[index]


def reseed_ranks() -> None:
    """From here to the next seeding, each rank has random numbers of its own."""
    if rank().total > 1:
        torch.manual_seed(int(torch.randint(2**62, ())) + rank().number)


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        total = values.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Tensor:
        return _Sum.forward(context, gradients[0])


def summed(values: Tensor) -> Tensor:
    """Over all ranks, with gradients."""
    return _Sum.apply(values)


def gathered(rows: Tensor) -> Tensor:
    """The rows of all ranks in turn, with gradients.

    Every rank then takes the same loss, so its gradient comes back once for each of them. DDP's
    mean over ranks divides that out.
    """
    index, count = rank()
    if count == 1:
        return rows
    lengths = summed(len(rows) * (torch.arange(count) == index))
    before, after = (
        rows.new_zeros(int(part.sum()), *rows.shape[1:])
        for part in (lengths[:index], lengths[index + 1 :])
    )
    return summed(torch.cat([before, rows, after]))


def in_parallel(learner: Learner) -> Forward:
    """Call once it is settled which parameters train."""
    if rank().total == 1:
        return learner
    # A user's network may have a second head, which no loss reads.
    idle_layers = origin_of(learner.model).kind != BUILT_IN or learner.skips_layers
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
