"""The one bridge from torch to Warp: precision, devices, streams, CPU threads and autograd rules."""

import importlib
import importlib.util
import math
import operator
import os
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, lru_cache, wraps
from itertools import pairwise
from typing import Any

import torch
import warp as wp
from torch import Tensor

from wrender import kernels as single_precision
from wrender.ops._packing import packer
from wrender.ops._threads import run_parts
from wrender.ops._tracing import compiling, constant, eager, while_tracing

__all__ = ["eager", "first_order", "kernels", "launch"]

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


def kernels(name: str, dtype: torch.dtype, width: int | None = None) -> Any:
    """A module of `wrender.kernels`, in single or double precision; or what its `for_width` makes for a `width`."""
    return _kernels(name, dtype, None if width is None else operator.index(width))


@constant
def _kernels(name: str, dtype: torch.dtype, width: int | None) -> Any:
    package = single_precision.__name__
    with _loading, wp.ScopedLogLevel(wp.LOG_WARNING):
        _start_warp()
        if dtype == torch.float64:
            package += "64"
            if package not in sys.modules:
                spec = importlib.util.spec_from_file_location(package, single_precision.__file__)
                assert spec is not None
                sys.modules[package] = importlib.util.module_from_spec(spec)
        module = importlib.import_module(f"{package}.{name}")
        return module if width is None else module.for_width(width)


class _Launcher:
    """A kernel on a device, with launches that are recorded once and then only given other arguments."""

    def __init__(self, kernel: wp.Kernel, device: torch.device) -> None:
        self.kernel, self.device = kernel, wp.device_from_torch(device)
        self.packers = [packer(argument.type) for argument in kernel.adj.args[1:]]
        self.idle: list[wp.Launch] = []  # Whoever takes one has it alone.

    def _take(self) -> wp.Launch:
        with suppress(IndexError):
            return self.idle.pop()
        blanks = [None if wp.types.is_array(x.type) else x.type() for x in self.kernel.adj.args]
        with _loading, wp.ScopedLogLevel(wp.LOG_WARNING):
            return wp.launch(self.kernel, 1, blanks, device=self.device, record_tape=False, record_cmd=True)

    def run(self, edges: Sequence[int], rest: Sequence[int], arguments: Sequence[Any], stream: Any) -> None:
        """One part between each two edges of the first axis."""
        packed = [x if pack is None else pack(x) for pack, x in zip(self.packers, arguments, strict=True)]
        parts = [self._take() for _ in edges[1:]]
        for part, (begin, end) in zip(parts, pairwise(edges), strict=True):
            part.set_dim((end - begin, *rest))
            part.set_params_from_ctypes([begin, *packed])
        if len(parts) == 1:
            parts[0].launch(stream)
        else:
            run_parts([part.launch for part in parts])
        self.idle += parts


_launcher = cache(_Launcher)
_stream = lru_cache(maxsize=64)(wp.stream_from_torch)


def launch(
    kernel: wp.Kernel, shape: int | tuple[int, ...], device: torch.device, *arguments: Any, cost: int = 1
) -> None:
    """Run a kernel on torch's current stream or, split along its first axis, on all of torch's CPU threads.

    Callers have checked shapes and types. The result does not depend on the number of CPU threads. Each item counts
    as `cost` simple ones, so that a few slow ones are split too.

    Under `torch.compile` the launch is a node of the graph, which may write only to the parameters named `out` or
    `*_out`. An argument that is not made of tensors, numbers, tuples and dictionaries breaks the graph.
    """
    shape = (shape,) if isinstance(shape, int) else tuple(shape)
    if not compiling():
        return _run(kernel, shape, device, arguments, cost)
    pools: tuple[list[Any], ...] = [], [], []
    plan = [_take_apart(value, pools, out) for value, out in zip(arguments, _writes(kernel), strict=True)]
    if not all(isinstance(number, (int, float)) for number in pools[_NUMBERS]):
        return _run_uncompiled(kernel, shape, device, arguments, cost)
    # Inductor silently drops a symbolic offset from a view that a custom op writes to, so the kernel gets a copy.
    read, written, numbers = pools
    whole = [tensor if tensor._base is None else tensor.clone() for tensor in written]
    torch.ops.wrender.launch(_register(kernel, device, *plan), shape, read, whole, numbers)
    for tensor, result in zip(written, whole, strict=True):
        if tensor._base is not None:
            tensor.copy_(result)


def _run(
    kernel: wp.Kernel, shape: Sequence[int], device: torch.device, arguments: Sequence[Any], cost: int = 1
) -> None:
    count, *rest = shape
    items = math.prod(shape)
    if items == 0:
        return
    parts, stream = 1, None
    if device.type == "cuda":
        stream = _stream(torch.cuda.current_stream(device))
    elif (threads := torch.get_num_threads()) > 1:
        parts = max(1, min(threads * _PARTS_PER_THREAD, count, items * cost // _MIN_PART))
    _launcher(kernel, device).run([count * part // parts for part in range(parts + 1)], rest, arguments, stream)


_run_uncompiled = eager(_run)

# A graph holds only flat lists. So a traced launch sorts its arguments into three, and registers a plan that puts
# them together again.
_READ, _WRITTEN, _NUMBERS, _TUPLE, _STRUCT, _NOTHING = range(6)
_plans: dict[str, tuple[wp.Kernel, torch.device, tuple[Any, ...]]] = {}


@while_tracing
def _writes(kernel: wp.Kernel) -> tuple[bool, ...]:
    return tuple(argument.label.split("_")[-1] == "out" for argument in kernel.adj.args[1:])


def _take_apart(value: Any, pools: tuple[list[Any], ...], written: bool) -> tuple[int, Any]:
    if value is None:
        return _NOTHING, None
    if isinstance(value, dict):
        return _STRUCT, tuple((name, _take_apart(member, pools, written)) for name, member in value.items())
    if isinstance(value, tuple):
        return _TUPLE, tuple(_take_apart(member, pools, written) for member in value)
    pool = (_WRITTEN if written else _READ) if isinstance(value, Tensor) else _NUMBERS
    pools[pool].append(value.detach() if pool == _READ else value)
    return pool, len(pools[pool]) - 1


def _put_together(plan: tuple[int, Any], pools: tuple[list[Any], ...]) -> Any:
    form, content = plan
    if form == _STRUCT:
        return {name: _put_together(member, pools) for name, member in content}
    if form == _TUPLE:
        return tuple(_put_together(member, pools) for member in content)
    return None if form == _NOTHING else pools[form][content]


@while_tracing
def _register(kernel: wp.Kernel, device: torch.device, *plan: Any) -> str:
    entry = kernel, device, plan
    with _loading:
        name = next((name for name, known in _plans.items() if known == entry), f"{kernel.key} {len(_plans)}")
        _plans[name] = entry
    return name


def _run_plan(name: str, shape: list[int], *pools: list[Any]) -> None:
    kernel, device, plan = _plans[name]
    _run(kernel, shape, device, [_put_together(argument, pools) for argument in plan])


def _refuse_second_order() -> None:
    if torch.is_grad_enabled():
        raise RuntimeError(
            "wrender's ops can be differentiated only once, so create_graph=True is not supported; "
            "for the spatial gradient of a hash grid use ops.hash_encode_gradient"
        )


def _check_order(gradient: Tensor) -> Tensor:
    """The same refusal as a node of a graph. Its result keeps the compiler from dropping it.

    A compiled backward pass runs without gradients, but the engine's callbacks see whether the caller wanted them.
    """
    if torch._C._current_graph_task_id() >= 0:
        torch.autograd.Variable._execution_engine.queue_callback(_refuse_second_order)
    return gradient.new_ones((), dtype=torch.bool)


_library = torch.library.Library("wrender", "FRAGMENT")
_library.define("launch(str plan, SymInt[] shape, Tensor[] read, Tensor(a!)[] written, Scalar[] numbers) -> ()")
_library.impl("launch", _run_plan, "CompositeExplicitAutograd")
_library.impl("launch", lambda *_: None, "Meta")
_library.define("check_order(Tensor gradient) -> Tensor")
_library.impl("check_order", _check_order, "CompositeExplicitAutograd")
_library.impl("check_order", lambda gradient: gradient.new_empty((), dtype=torch.bool), "Meta")


def first_order(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a `backward` whose kernels autograd cannot see, so that a second derivative fails instead of vanishing."""

    @wraps(backward)
    def checked(ctx: Any, *gradients: Tensor | None) -> Any:
        _refuse_second_order()
        if compiling():
            for gradient in gradients:
                if gradient is not None:
                    torch._assert_async(torch.ops.wrender.check_order(gradient.detach()), "a second derivative")
        return backward(ctx, *(g if g is None else g.contiguous() for g in gradients))

    return checked
