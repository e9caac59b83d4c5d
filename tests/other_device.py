"""A stand-in for a GPU: tensors that hold their numbers on the CPU, but say that they are on "meta".

As with CUDA's, NumPy cannot read them, and an operation refuses to mix them with the CPU's.
"""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from elman.training import device

aten = torch.ops.aten
META, CPU = torch.device("meta"), torch.device("cpu")
_INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)  # by the CPU's numbers too


class Elsewhere(torch.Tensor):
    @staticmethod
    def __new__(cls, numbers):
        shape, strides, offset = numbers.shape, numbers.stride(), numbers.storage_offset()
        tensor = cls._make_wrapper_subclass(cls, shape, strides, offset, dtype=numbers.dtype, device=META)
        tensor.numbers = numbers
        return tensor

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        return _compute(function, args, kwargs or {})

    def tolist(self):
        return self.numbers.tolist()

    def numpy(self, force=False):
        if not force:
            raise TypeError("NumPy cannot read a tensor on another device.")
        return self.numbers.numpy(force=True)


def _compute(function, args, kwargs):
    tensors = [one for one in tree_leaves((args, kwargs)) if isinstance(one, torch.Tensor)]
    there = {id(one.numbers): one for one in tensors if isinstance(one, Elsewhere)}
    if not there and kwargs.get("device") != META:
        return function(*args, **kwargs)
    indexes = function.overloadpacket in _INDEXING and isinstance(args[0], Elsewhere)
    strays = [one for one in tensors if not isinstance(one, Elsewhere) and one.dim()]
    if there and strays and not indexes and function is not aten.copy_.default:
        raise RuntimeError(f"{function} was given tensors on two devices.")
    leaves = kwargs.get("device") == CPU or (function is aten.copy_.default and args[0].is_cpu)
    args, kwargs = tree_map_only(Elsewhere, lambda one: one.numbers, (args, kwargs))
    result = function(*args, **kwargs | ({"device": CPU} if "device" in kwargs else {}))
    if leaves:
        return result
    return tree_map_only(
        torch.Tensor, lambda one: there[id(one)] if id(one) in there else Elsewhere(one), result
    )


class _Operations(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return _compute(function, args, kwargs or {})


class _Constructors(TorchFunctionMode):
    """These two would drop the numbers before any operation is dispatched."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function in (torch.tensor, torch.as_tensor) and (kwargs or {}).get("device") == META:
            return function(*args, **kwargs | {"device": None}).to(META)
        return function(*args, **kwargs or {})


@contextmanager
def other_device():
    """Inside, it is the device that elman finds, whichever is asked for."""
    with (
        mock.patch.object(device, "torch", SimpleNamespace(**vars(torch) | {"device": lambda _: META})),
        # What torch does not offer on this device.
        mock.patch("torch.is_autocast_enabled", return_value=False),
        mock.patch("torch.autocast", return_value=nullcontext()),
        mock.patch("torch.meta", torch.random, create=True),  # whose generator it uses
        _Constructors(),
        _Operations(),
    ):
        yield
