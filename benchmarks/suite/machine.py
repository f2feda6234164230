"""Clocks, memory, and what the machine can do at best."""

import ctypes
import gc
import os
import platform
import re
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
import warp

from suite.rows import Work

_SECONDS, _MOST_RUNS = 0.25, 100


def timed(work: Work, device: torch.device) -> tuple[float, Any]:
    wait = torch.get_device_module(device).synchronize
    wait(device)
    start = time.perf_counter()
    result = work()
    wait(device)
    return time.perf_counter() - start, result


def repeated(work: Work, device: torch.device, least: int = 3) -> Iterator[tuple[float, Any]]:
    spent, runs = 0.0, 0
    while runs < least or (spent < _SECONDS and runs < _MOST_RUNS):
        seconds, result = timed(work, device)
        spent, runs = spent + seconds, runs + 1
        yield seconds, result


def _status(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def with_peak(work: Work, device: torch.device) -> tuple[float, Any, int]:
    """`timed`, and the most memory that the work added: to the process or, on CUDA, to torch's allocator."""
    gc.collect()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        return *timed(work, device), torch.cuda.max_memory_allocated(device) - before
    # Freed memory that the process has kept would hide new allocations.
    if "drjit" in sys.modules:
        sys.modules["drjit"].flush_malloc_cache()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = _status("VmRSS")
    return *timed(work, device), max(_status("VmHWM") - before, 0)


def bandwidth(moved: int, device: torch.device) -> float:
    """Bytes a second, read and written, of a copy that moves this many, and so fits the same caches."""
    source, target = torch.ones(2, moved // 8, device=device)
    return moved / min(seconds for seconds, _ in repeated(lambda: target.copy_(source), device))


class Machine(NamedTuple):
    name: str
    load: float  # Processes that wanted a core in the minute before the run
    bandwidth: float
    flops: float  # Of a float32 matrix product


def describe(device: torch.device) -> Machine:
    load, side = os.getloadavg()[0], 8192 if device.type == "cuda" else 1024
    matrix = torch.rand(side, side, device=device)
    seconds = statistics.median(seconds for seconds, _ in repeated(lambda: matrix @ matrix, device))
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [platform.machine()]
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else models[0]
    name += f", {torch.get_num_threads()} threads, torch {torch.__version__}, Warp {warp.__version__}"
    return Machine(name, load, bandwidth(2**29, device), 2 * side**3 / seconds)
