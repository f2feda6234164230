"""Quantities that a user gives as a number, a tensor or a function of position."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from wrender.ops._checks import check

Value = float | Sequence[float] | Tensor | Callable[..., Tensor]


def hold(module: nn.Module, name: str, value: Any) -> None:
    """Keep a value by reference, in such a way that `state_dict` and `to` see its tensors."""
    if not isinstance(value, Tensor) and not callable(value):
        try:
            value = torch.as_tensor(value, dtype=torch.float64).tolist()
        except (TypeError, ValueError):
            raise TypeError(f"{name} must be numbers, a tensor or a callable, not {value!r}") from None
    if isinstance(value, Tensor) and not isinstance(value, nn.Parameter):
        module.register_buffer(name, value)
    else:
        setattr(module, name, value)


def check_constant(name: str, value: Value, channels: tuple[int, ...], high: float) -> None:
    """Require a value that is not a callable to have one number or `channels` of them, from zero to `high`."""
    if callable(value):
        return
    numbers = torch.as_tensor(value).detach()
    if numbers.shape not in ((), (1,), channels):
        raise ValueError(f"{name} must be one number or have shape {channels}, but has shape {tuple(numbers.shape)}")
    if not bool(((numbers >= 0) & (numbers <= high) & numbers.isfinite()).all()):
        raise ValueError(f"{name} must be finite and from 0 to {high:g}, but is {numbers.tolist()}")


def evaluate(name: str, value: Value, channels: tuple[int, ...], positions: Tensor, *more: Tensor) -> Tensor:
    """The value at (N, 3) positions, shape (N, *channels)."""
    shape = (len(positions), *channels)
    if not callable(value):
        return torch.as_tensor(value, dtype=positions.dtype, device=positions.device).expand(shape)
    result = value(positions, *more)
    if isinstance(result, Tensor) and result.shape in ((len(positions),), (len(positions), 1)):
        result = result.reshape(len(positions), *[1] * len(channels)).expand(shape)
    check(f"the result of {name}", result, shape, like=positions)
    return result
