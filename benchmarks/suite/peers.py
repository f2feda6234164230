"""Start the peers: Mitsuba, and torch's compiler."""

import ctypes.util
import os
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any

import torch


def find_llvm() -> None:
    """With an older LLVM, which it would otherwise pick, Mitsuba aborts."""
    if "DRJIT_LIBLLVM_PATH" not in os.environ:
        if (library := ctypes.util.find_library("LLVM-19")) is None:
            raise OSError("Mitsuba needs LLVM 19: apt install libllvm19, or set DRJIT_LIBLLVM_PATH to its library")
        os.environ["DRJIT_LIBLLVM_PATH"] = library


def mitsuba(device: torch.device) -> ModuleType:
    """`mitsuba_peer`, set to the device."""
    find_llvm()
    import mitsuba_peer

    if device.type == "cuda":
        mitsuba_peer.mi.set_variant("cuda_ad_rgb")
    return mitsuba_peer


@cache
def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """The code suits any number of threads, so Inductor's cache on disk serves all of them."""
    return torch.compile(function, options={"cpp.dynamic_threads": True, "cpp.threads": os.cpu_count()})
