"""Rules that hold for the package as a whole."""

import ast
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import warp as wp

import wrender
from wrender import kernels as kernel_package
from wrender.ops._bridge import kernels

LAYERS = ["kernels", "ops", "nerf", "io", "model", "transport", "datasets", "fitting", "evaluation"]
LAYERS += ["viewing", "export", "scenes", "cli"]
ROOT = Path(wrender.__file__).parent


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level == 0:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_each_layer_imports_only_from_those_before_it():
    assert {module.name for module in pkgutil.iter_modules([str(ROOT)])} - {"__main__"} == set(LAYERS)
    for rank, layer in enumerate(LAYERS):
        for path in (ROOT / layer).glob("*.py"):
            for name in imports_of(path):
                package, member, *_ = [*name.split("."), "the whole package"]
                assert package != "wrender" or member in LAYERS[: rank + 1], f"{path} imports {name}"
                assert package != "torch" or layer != "kernels", f"{path} imports torch"


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", [module.name for module in pkgutil.iter_modules(kernel_package.__path__)])
def test_every_kernel_compiles_for_sm_90(name, dtype, tmp_path):
    module = kernels(name, dtype)
    members = list(vars(module).values())
    if hasattr(module, "for_width"):
        members += vars(module.for_width(8)).values()
    units = {member.module for member in members if isinstance(member, wp.Kernel)}

    for unit in units:
        wp.compile_aot_module(unit, arch=90, module_dir=tmp_path, use_ptx=False)

    assert len(list(tmp_path.glob("*.cubin"))) == len(units)
    assert units or "@wp.kernel" not in Path(module.__file__).read_text()


def test_every_public_name_resolves():
    assert all(getattr(wrender, name) is not None for name in wrender.__all__)


def test_help_does_not_wait_for_torch():
    program = (
        "import sys, wrender.cli\ntry: wrender.cli.main(['fit', '--help'])\nfinally: print('torch' in sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert "--minutes" in result.stdout and result.stdout.endswith("False\n")
