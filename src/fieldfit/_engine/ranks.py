"""Several processes under torchrun. Without one, every function here does nothing.

All ranks run the same program on the same order of images. Each passes its share through the
network, and the rows are gathered, so labellers and loss terms never know of ranks.
"""

from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, distributed

from fieldfit._core.errors import InputError

Value = TypeVar("Value")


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


def disband() -> None:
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


def part_ways() -> None:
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
