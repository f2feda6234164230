"""Tensors and mappings as the C structs that kernels take. Warp's own conversions cost more than a small kernel.

What is made here points to tensors and does not keep them alive.
"""

import ctypes
from collections.abc import Callable, Mapping
from functools import cache, lru_cache, partial
from typing import Any

import torch
import warp as wp
from torch import Tensor


@cache
def _element(element: Any, dtype: torch.dtype) -> tuple[int, ...]:
    """The last dimensions of a tensor that holds such elements. Structs are held as bytes."""
    if hasattr(element, "ctype"):
        if dtype != torch.uint8:
            raise TypeError(f"an array of {element.key} must hold bytes, but holds {dtype}")
        return (ctypes.sizeof(element.ctype),)
    inner = tuple(getattr(element, "_shape_", ()))
    wp.from_torch(torch.empty(1, *inner, dtype=dtype, device="cpu"), element, return_ctype=True)  # Checks the type.
    return inner


@lru_cache(maxsize=1024)
def _geometry(kind: Any, dtype: torch.dtype, shape: torch.Size, strides: tuple[int, ...]) -> Any:
    """An array without its address."""
    array, inner = kind.__ctype__(), _element(kind.dtype, dtype)
    outer, dense = len(shape) - len(inner), 1
    if outer != kind.ndim or shape[outer:] != inner:
        raise TypeError(f"a tensor of shape {tuple(shape)} does not make a {kind.ndim}D array of elements {inner}")
    for size, stride in zip(reversed(inner), reversed(strides), strict=False):
        if size > 1 and stride != dense:
            raise TypeError(f"the last {len(inner)} dimensions must be contiguous, but the strides are {strides}")
        dense *= size
    for axis in range(outer):
        # Torch leaves the stride of an axis of size one arbitrary.
        step = (strides[axis] if shape[axis] > 1 else dense) * dtype.itemsize
        if max(shape[axis], step) >= 2**31:
            raise ValueError(f"a tensor of shape {tuple(shape)} and strides {strides} exceeds Warp's 32-bit sizes")
        array.shape[axis], array.strides[axis] = shape[axis], step
    array.ndim = outer
    return array


def pack_array(kind: Any, value: Tensor | wp.array | None) -> Any:
    if not isinstance(value, Tensor):
        if value is not None and (value.ndim != kind.ndim or not wp.types.types_equal(value.dtype, kind.dtype)):
            raise TypeError(f"expected a {kind.ndim}D array of {kind.dtype}, not a {value.ndim}D one of {value.dtype}")
        return kind.__ctype__() if value is None else value.__ctype__()
    if value.numel() == 0:
        return kind.__ctype__()
    geometry = _geometry(kind, value.dtype, value.shape, value.stride())
    array = type(geometry).from_buffer_copy(geometry)
    array.data = value.data_ptr()
    return array


def pack_struct(kind: Any, members: Any) -> Any:
    """From a mapping, in which members that are left out are zero, or from what is packed already."""
    if isinstance(members, ctypes.Structure):
        return members
    if not isinstance(members, Mapping):
        return members.__ctype__()
    struct, packers = kind.ctype(), _member_packers(kind)
    for name, member in members.items():
        pack = packers[name]
        setattr(struct, name, member if pack is None else pack(member))
    return struct


def packer(kind: Any) -> Callable[[Any], Any] | None:
    """For an array or a struct."""
    if wp.types.is_array(kind):
        return partial(pack_array, kind)
    return partial(pack_struct, kind) if hasattr(kind, "ctype") else None


@cache
def _member_packers(kind: Any) -> dict[str, Callable[[Any], Any] | None]:
    types = {name: member.type for name, member in kind.vars.items()}
    return {name: packer(t) or (t if issubclass(t, ctypes.Array) else None) for name, t in types.items()}
