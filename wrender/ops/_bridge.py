"""The one bridge from torch to Warp: precision, devices, streams, CPU threads and autograd rules."""

import importlib
import importlib.util
import os
import sys
import threading
from collections.abc import Callable, Mapping
from functools import cache, partial, wraps
from itertools import pairwise
from types import ModuleType
from typing import Any

import torch
import warp as wp
from torch import Tensor

from wrender import kernels as single_precision
from wrender.ops._threads import run_parts

_MIN_PART = 1024  # Items below which a part costs more to start than to run
_PARTS_PER_THREAD = 2  # More than one, since rays differ in cost
_loading = threading.RLock()  # Warp's compiler and module loader are not thread-safe.


@cache
def _start_warp() -> None:
    """Without a GPU, Warp's native library complains straight to standard error, past any log level."""
    if torch.cuda.is_available():
        wp.init()
        return
    with open(os.devnull, "wb") as nowhere, open(os.dup(2), "wb") as stderr:
        os.dup2(nowhere.fileno(), 2)
        try:
            wp.init()
        finally:
            os.dup2(stderr.fileno(), 2)


@cache
def kernels(name: str, dtype: torch.dtype) -> ModuleType:
    """A module of `wrender.kernels`, in single or double precision."""
    package = single_precision.__name__
    with _loading, wp.ScopedLogLevel(wp.LOG_WARNING):
        _start_warp()
        if dtype == torch.float64:
            package += "64"
            if package not in sys.modules:
                spec = importlib.util.spec_from_file_location(package, single_precision.__file__)
                assert spec is not None
                sys.modules[package] = importlib.util.module_from_spec(spec)
        return importlib.import_module(f"{package}.{name}")


@cache
def _load(kernel: wp.Kernel, device: torch.device) -> wp.Device:
    """Compile a kernel before several threads ask for it at once."""
    target = wp.device_from_torch(device)
    with _loading, wp.ScopedLogLevel(wp.LOG_WARNING):
        wp.launch(kernel, 1, [_blank(argument.type) for argument in kernel.adj.args], device=target, record_cmd=True)
    return target


def _blank(kind: Any) -> Any:
    return None if wp.types.is_array(kind) else kind()


def _convert(value: Any, kind: Any, in_struct: bool = False) -> Any:
    """Turn a tensor into an array and a mapping into a struct, of the type that the kernel declares."""
    if isinstance(value, Tensor):
        if value.numel() == 0:
            return None
        if value.shape[-1] == 1:  # Torch leaves the stride of such an axis arbitrary, and Warp wants it to be one.
            value = value.squeeze(-1).unsqueeze(-1)
        return wp.from_torch(value.detach(), dtype=kind.dtype, requires_grad=False, return_ctype=not in_struct)
    if isinstance(value, Mapping):
        struct = kind()
        for name, member in value.items():
            setattr(struct, name, _convert(member, kind.vars[name].type, in_struct=True))
        return struct
    return value


def launch(kernel: wp.Kernel, shape: int | tuple[int, ...], device: torch.device, *arguments: Any) -> None:
    """Run a kernel on torch's current stream or, split along its first axis, on all of torch's CPU threads.

    Callers have checked shapes and types. The result does not depend on the number of CPU threads.
    """
    count, *rest = (shape,) if isinstance(shape, int) else shape
    items = count * torch.Size(rest).numel()
    if items == 0:
        return
    target = _load(kernel, device)
    inputs = [_convert(value, argument.type) for value, argument in zip(arguments, kernel.adj.args[1:], strict=True)]
    run = partial(wp.launch, kernel, device=target, record_tape=False)
    if device.type == "cuda":
        run((count, *rest), [0, *inputs], stream=wp.stream_from_torch(device))
        return
    threads = torch.get_num_threads()
    wanted = threads * _PARTS_PER_THREAD if threads > 1 else 1
    parts = max(1, min(wanted, count, items // _MIN_PART))
    edges = [count * part // parts for part in range(parts + 1)]
    run_parts([partial(run, (end - begin, *rest), [begin, *inputs]) for begin, end in pairwise(edges)])


def first_order(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a `backward` whose kernels autograd cannot see, so that a second derivative fails instead of vanishing."""

    @wraps(backward)
    def checked(ctx: Any, *gradients: Tensor | None) -> Any:
        if torch.is_grad_enabled():
            raise RuntimeError(
                "wrender's ops can be differentiated only once, so create_graph=True is not supported; "
                "for the spatial gradient of a hash grid use ops.hash_encode_gradient"
            )
        return backward(ctx, *(g if g is None else g.contiguous() for g in gradients))

    return checked
