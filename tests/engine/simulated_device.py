"""An accelerator that computes on the CPU, and is as strict as real ones are.

It refuses tensors of two devices in one operation, as CUDA does, and float64, as Apple's GPUs do.
Importing this file installs it for the whole process.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("simulated")
DEVICE, CPU, aten = torch.device("simulated:0"), torch.device("cpu"), torch.ops.aten
COPIES = (aten.copy_, aten._to_copy, aten._has_compatible_shallow_copy_type)
INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        self = cls._make_wrapper_subclass(
            cls, held.shape, held.stride(), held.storage_offset(), dtype=held.dtype, device=DEVICE
        )
        self.held = held
        return self

    def double(self):
        raise TypeError("This device has no float64.")

    def __reduce_ex__(self, protocol):
        return self.held.__reduce_ex__(protocol)

    def tolist(self):
        return self.held.tolist()

    def __repr__(self):
        return f"OnDevice({self.held})"

    @classmethod
    def __torch_dispatch__(cls, operation, types, arguments=(), keywords=None):
        return compute(operation, arguments, keywords or {})


def compute(operation, arguments, keywords):
    tensors = [each for each in tree_leaves((arguments, keywords)) if torch.is_tensor(each)]
    there = [each for each in tensors if isinstance(each, OnDevice)]
    wanted = keywords.get("device")
    if not there and (wanted is None or wanted.type != DEVICE.type):
        return operation(*arguments, **keywords)
    strays = [each for each in tensors if not isinstance(each, OnDevice) and each.ndim]
    if operation.overloadpacket in INDEXING and isinstance(arguments[0], OnDevice):
        strays = [each for each in strays if each.is_floating_point()]
    if there and strays and operation.overloadpacket not in COPIES:
        raise RuntimeError(f"{operation} was given tensors on two devices.")

    originals = {id(getattr(each, "held", each)): each for each in tensors}
    arguments, keywords = tree_map_only(OnDevice, lambda each: each.held, (arguments, keywords))
    result = operation(*arguments, **keywords | ({"device": CPU} if wanted else {}))
    if wanted == CPU:
        return result
    in_place = operation._schema.is_mutable

    def placed(tensor):
        return originals[id(tensor)] if in_place and id(tensor) in originals else OnDevice(tensor)

    return tree_map_only(torch.Tensor, placed, result)


@torch.library.impl("aten::empty_strided", "PrivateUse1")
def empty_strided(size, stride, **options):
    return OnDevice(torch.empty_strided(size, stride, dtype=options.get("dtype")))


@torch.library.impl("aten::_copy_from", "PrivateUse1")
def copy_from(source, destination, non_blocking=False):
    getattr(destination, "held", destination).copy_(getattr(source, "held", source))
    return destination


class Simulating(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        return compute(operation, arguments, keywords or {})
