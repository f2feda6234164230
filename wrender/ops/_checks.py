"""Validation of the ops' arguments. Errors name the argument, what was expected and what was received."""

from types import EllipsisType

import torch
from torch import Tensor

from wrender.ops._tracing import compiling, surely

Shape = tuple[int | str | EllipsisType, ...]


def _fits(sizes: torch.Size, shape: Shape) -> bool:
    extra = len(sizes) - len(shape)
    if extra < -1 if shape and shape[0] is ... else extra != 0:
        return False
    for axis, wanted in enumerate(shape, extra):  # noqa: SIM110 (a generator takes twice as long)
        if isinstance(wanted, int) and wanted != sizes[axis]:
            return False
    return True


def check(name: str, tensor: Tensor, shape: Shape, like: Tensor | None = None, *, integer: bool = False) -> None:
    """Require a shape, in which a string matches any size and a leading `...` any leading dimensions.

    The tensor must hold float32 or float64, or int64 if `integer`, and agree with `like` in device and precision.
    """
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
    if not _fits(tensor.shape, shape):
        expected = ", ".join("..." if size is ... else str(size) for size in shape)
        raise ValueError(f"{name} must have shape ({expected}), but has shape {tuple(tensor.shape)}")
    allowed = (torch.int64,) if integer else (torch.float32, torch.float64) if like is None else (like.dtype,)
    if tensor.dtype not in allowed:
        raise TypeError(f"{name} must hold {' or '.join(map(str, allowed))}, but holds {tensor.dtype}")
    if like is not None and tensor.device != like.device:
        raise ValueError(f"{name} is on {tensor.device}, but the other arguments are on {like.device}")


def broadcast(**shapes: torch.Size) -> torch.Size:
    """The common leading shape of several arguments."""
    ndim = max([len(shape) for shape in shapes.values()])
    common = [1] * ndim
    for shape in shapes.values():
        for axis, size in enumerate(shape, ndim - len(shape)):
            if surely(common[axis] == 1):
                common[axis] = size
            elif not surely(size == 1) and size != common[axis]:
                listing = ", ".join(f"{name} {tuple(shape)}" for name, shape in shapes.items())
                raise ValueError(f"the leading dimensions must broadcast, but they are {listing}")
    return torch.Size(common)


def require(valid: Tensor, problem: str) -> None:
    """Check a fact about a tensor's values. In a compiled graph, which cannot branch on it, it is an assertion."""
    if compiling():
        torch._assert_async(valid, problem)
    elif not valid:
        raise ValueError(problem)


def needs_gradient(tensor: Tensor) -> bool:
    return tensor.requires_grad and torch.is_grad_enabled()


def refuse_gradient(reason: str, **tensors: Tensor) -> None:
    """Fail if a gradient is asked for that would be missing or partial."""
    for name, tensor in tensors.items():
        if needs_gradient(tensor):
            raise NotImplementedError(f"{name} requires a gradient, but {reason}; detach it or use torch.no_grad()")


def choose_device(device: torch.device | str | None) -> torch.device:
    """The device asked for or, by default, CUDA where there is one."""
    try:
        chosen = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    except RuntimeError:
        chosen = torch.device("meta")
    if chosen.type not in ("cpu", "cuda"):
        raise ValueError(f"device must be cpu, cuda or cuda:N, but is {device}")
    if chosen.type == "cuda" and (chosen.index or 0) >= torch.cuda.device_count():
        raise ValueError(f"device is {device}, but torch finds {torch.cuda.device_count()} CUDA devices")
    return torch.device("cuda", torch.cuda.current_device()) if chosen == torch.device("cuda") else chosen


def generator_of(device: torch.device) -> torch.Generator:
    return torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator
