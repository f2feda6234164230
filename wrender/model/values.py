"""Quantities that a user gives as a number, a tensor, a texture, a grid or a function of position."""

import inspect
import math
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from wrender import ops
from wrender.ops._checks import check
from wrender.ops.density import Bounds, to_unit_cube

Value = float | Sequence[float] | Tensor | Callable[..., Tensor]
_PLAIN_LAYERS = nn.ModuleList, nn.Sequential, nn.Linear, nn.ReLU  # Those that wrender's own modules hold


def moved(tensor: Tensor, like: Tensor) -> Tensor:
    """`tensor.to(like)`, which does not wait for a GPU's other work if it comes from the CPU."""
    return tensor.to(like, non_blocking=tensor.is_cpu and like.is_cuda and not tensor.is_pinned())


def as_like(value: float | Sequence[float] | Sequence[Tensor] | Tensor, like: Tensor) -> Tensor:
    """Unlike `as_tensor`, this keeps the gradient of tensors in a sequence."""
    if isinstance(value, Sequence) and any(isinstance(x, Tensor) for x in value):
        return torch.stack([as_like(x, like).squeeze() for x in value])
    return moved(torch.as_tensor(value, dtype=like.dtype, device=None if isinstance(value, Tensor) else "cpu"), like)


def hold(module: nn.Module, name: str, value: Any) -> None:
    """Keep a value by reference, in such a way that `state_dict` and `to` see its tensors."""
    if value is not None and not isinstance(value, Tensor) and not callable(value):
        try:
            numbers = as_like(value, torch.empty(0, dtype=torch.float64))
        except (TypeError, ValueError, RuntimeError):
            raise TypeError(f"{name} must be numbers, a tensor or a callable, not {value!r}") from None
        if numbers.requires_grad:
            raise TypeError(f"{name} is a sequence that holds a tensor with a gradient; make it one tensor instead")
        value = numbers.tolist() if numbers.ndim < 2 else numbers.float()
    if isinstance(value, Tensor) and not isinstance(value, nn.Parameter):
        module.register_buffer(name, value)
    else:
        setattr(module, name, value)


def is_constant(value: Value, channels: tuple[int, ...]) -> bool:
    """Whether a value is the same everywhere, as opposed to a callable, a texture or a grid."""
    if isinstance(value, float):
        return True
    return not callable(value) and (value.shape if isinstance(value, Tensor) else np.shape(value)) in (
        (),
        (1,),
        channels,
    )


def check_value(
    name: str, value: Value, channels: tuple[int, ...], *, high: float, low: float = 0, varying: bool = True
) -> None:
    """Require finite numbers in a range: one, `channels` of them or, if the value may be `varying`, any tensor."""
    if callable(value):
        return
    if value is None:
        raise TypeError(f"{name} must be numbers, a tensor or a callable, not None")
    numbers = torch.as_tensor(value).detach()
    if not (is_constant(value, channels) or (varying and isinstance(value, Tensor) and numbers.ndim > len(channels))):
        expected = f"be one number or have shape {channels}" + ", or be a texture or a grid" * varying
        raise ValueError(f"{name} must {expected}, but has shape {tuple(numbers.shape)}")
    if numbers.numel() == 0:
        raise ValueError(f"{name} must not be empty, but has shape {tuple(numbers.shape)}")
    least, most = map(float, numbers.aminmax())
    if not (low <= least and most <= high and math.isfinite(least + most)):
        raise ValueError(f"{name} must be finite and from {low:g} to {high:g}, but goes from {least:g} to {most:g}")


def as_grid(name: str, value: Tensor, channels: tuple[int, ...]) -> Tensor:
    """A value that varies over a volume, shape (X, Y, Z, channels)."""
    grid = value[..., None] if value.ndim == 3 and not channels else value
    if grid.ndim != 4 or grid.shape[3] != math.prod(channels) or min(grid.shape[:3]) < 2:
        expected = f"(X, Y, Z{', 3' * len(channels)})"
        raise ValueError(
            f"{name} of a volume must be a constant, a callable or a grid of shape {expected} with at least two values "
            f"along each axis, but has shape {tuple(value.shape)}"
        )
    return grid


def takes_directions(function: Callable[..., Tensor]) -> bool:
    """Whether a callable can be given the rays' directions after the positions."""
    try:
        inspect.signature(function.forward if isinstance(function, nn.Module) else function).bind(None, None)
    except (TypeError, ValueError):
        return False
    return True


def may_need_gradient(value: Any) -> bool:
    """A user's callable may have captured any tensor, so only wrender's own modules can be known to be constant."""
    if isinstance(value, Tensor) or not callable(value):
        return getattr(value, "requires_grad", False)
    if not isinstance(value, nn.Module):
        return True
    if not (type(value) in _PLAIN_LAYERS or type(value).__module__.startswith("wrender.")):
        return True
    held = value.parameters(recurse=False), value.buffers(recurse=False), value.children(), vars(value).values()
    return any(map(may_need_gradient, chain(*held)))


def evaluate(
    name: str, value: Value, channels: tuple[int, ...], positions: Tensor, *more: Tensor, bounds: Bounds | None = None
) -> Tensor:
    """The value at (N, 3) positions, shape (N, *channels). A grid needs the `bounds` that it spans."""
    shape = (len(positions), *channels)
    if not callable(value):
        if is_constant(value, channels):
            return as_like(value, positions).expand(shape)
        if bounds is None or not isinstance(value, Tensor):
            raise ValueError(f"{name} is a texture or a grid, which only its mesh or volume can look up")
        grid = as_grid(name, value, channels).to(positions)
        layout = ops.HashLayout([[n - 1 for n in grid.shape[:3]]], max_rows=None)
        return ops.hash_encode(to_unit_cube(positions, bounds), grid.flatten(0, 2), layout).view(shape)
    result = value(positions, *more)
    if isinstance(result, Tensor):
        if result.shape in ((len(positions),), (len(positions), 1)):
            result = result.reshape(len(positions), *[1] * len(channels)).expand(shape)
        result = result.to(positions.dtype)
    check(f"the result of {name}", result, shape, like=positions)
    return result
