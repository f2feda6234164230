"""Each kernel's registers, stack and spills, from its single-precision build for sm_90. Needs ptxas, but no GPU."""

import pkgutil
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import tyro
import warp as wp

import wrender.kernels
from wrender.ops._bridge import kernels

_USAGE = re.compile(
    r"entry function '(\w+?)(?:_[0-9a-f]{8})?_cuda_kernel_forward'.*?(\d+) bytes stack frame, "
    r"(\d+) bytes spill stores, (\d+) bytes spill loads.*?Used (\d+) registers",
    re.DOTALL,
)


def usage(unit: wp.Module) -> Iterator[tuple[str, ...]]:
    with TemporaryDirectory() as folder, wp.ScopedLogLevel(wp.LOG_WARNING):
        wp.compile_aot_module(unit, arch=90, module_dir=folder, use_ptx=True)
        ptx = next(Path(folder).glob("*.ptx"))
        # ptxas refuses PTX that claims a newer version than its own.
        known = re.findall(r"\d+\.\d+", subprocess.check_output(["ptxas", "--list-version"], text=True))[-1]
        ptx.write_text(re.sub(r"\.version \S+", f".version {known}", ptx.read_text()))
        command = ["ptxas", "-v", "-arch=sm_90", ptx, "-o", ptx.with_suffix(".cubin")]
        report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    for name, stack, stores, loads, registers in sorted(_USAGE.findall(report)):
        yield name.rpartition("__")[2], registers, stack, stores, loads


def main(only: tuple[str, ...] = (), width: int = 4) -> None:
    """Print a Markdown table.

    Args:
        only: Just the files of kernels/ that have one of these in their name.
        width: Of the kernels that are made for a number of channels.
    """
    if shutil.which("ptxas") is None:
        sys.exit("This needs ptxas, from the CUDA toolkit, on the PATH")
    print("| Kernel | Registers | Stack, bytes | Spill stores | Spill loads |\n|---|---|---|---|---|")
    for _, name, _ in pkgutil.iter_modules(wrender.kernels.__path__):
        if only and not any(word in name for word in only):
            continue
        module = kernels(name, torch.float32)
        members = [
            *vars(module).values(),
            *(vars(module.for_width(width)).values() if hasattr(module, "for_width") else ()),
        ]
        for unit in dict.fromkeys(member.module for member in members if isinstance(member, wp.Kernel)):
            for kernel, *figures in usage(unit):
                print(f"| `{name}.{kernel}` | {' | '.join(figures)} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
