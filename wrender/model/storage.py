"""Models as JSON and tensors. Only the classes listed here are ever rebuilt, so a file cannot run code."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from wrender.model.grids import ShellDensity
from wrender.model.lights import EnvMap, PointLight
from wrender.model.materials import Disney, Medium, ScaledAlbedo
from wrender.model.mesh import Mesh
from wrender.model.nerf import NeRF
from wrender.model.radiance import RadianceField
from wrender.model.surface_fields import MaterialField, NormalField
from wrender.model.volume import Volume
from wrender.ops.density import MAX_STEPS

MAX_NUMBER, MAX_DEPTH = 3.4e38, 100  # In a file: float32's range, and the levels of nesting

# These names and the classes' `config` are the file format.
_ASSEMBLED = {
    "disney": Disney,
    "envmap": EnvMap,
    "medium": Medium,
    "mesh": Mesh,
    "point_light": PointLight,
    "scaled_albedo": ScaledAlbedo,
    "volume": Volume,
}
_LEARNED = {
    "material_field": MaterialField,
    "nerf": NeRF,
    "normal_field": NormalField,
    "radiance_field": RadianceField,
    "shell_density": ShellDensity,
}
_NAMES = {cls: name for name, cls in (_ASSEMBLED | _LEARNED).items()}


def describe(value: Any, place: str, tensors: dict[str, Tensor]) -> Any:
    """Turn a model into JSON, adding its tensors to `tensors` under names that begin with `place`."""
    if isinstance(value, Tensor):
        tensors[place] = value
        return {"tensor": place}
    if isinstance(value, nn.ModuleList):
        return [describe(member, f"{place}.{index}", tensors) for index, member in enumerate(value)]
    if not callable(value):
        return value
    if type(value) not in _NAMES:
        raise ValueError(f"{place} is a callable, and a scene file holds no code; use a number or a tensor there")
    kind = _NAMES[type(value)]
    arguments = {name: describe(x, f"{place}.{name}", tensors) for name, x in value.config().items()}
    if kind in _LEARNED:
        tensors.update(value.state_dict(prefix=f"{place}."))
    return {"kind": kind, "place": place, "arguments": arguments}


def _check_number(value: Any) -> None:
    if isinstance(value, int | float) and not abs(value) <= MAX_NUMBER:
        raise ValueError(f"a number is not finite or is beyond ±{MAX_NUMBER:g}")


def _check_shell(shell: ShellDensity) -> None:
    if not shell.relief >= 0:
        raise ValueError("a density's relief must not be negative")
    if not (shell.width > 0 and shell.step >= math.dist(*shell.bounds) / MAX_STEPS):
        raise ValueError(f"a density's width must be positive, and its step at least 1/{MAX_STEPS} of its bounds")


def rebuild(description: Any, tensors: dict[str, Tensor], depth: int = 0) -> Any:
    """The inverse of `describe`. Nothing in the result requires a gradient.

    It takes what it uses out of `tensors`, so that a small file cannot make a large scene by repeating itself.
    """
    if depth > MAX_DEPTH:
        raise ValueError(f"its parts are nested more than {MAX_DEPTH} deep")
    if isinstance(description, list):
        return [rebuild(member, tensors, depth + 1) for member in description]
    if not isinstance(description, dict):
        _check_number(description)
        return description
    if "tensor" in description:
        return tensors.pop(description["tensor"])
    if "kind" not in description:
        return {name: rebuild(x, tensors, depth + 1) for name, x in description.items()}
    kind, prefix = description["kind"], description["place"] + "."
    arguments = {name: rebuild(x, tensors, depth + 1) for name, x in description["arguments"].items()}
    if kind not in _LEARNED:
        return _ASSEMBLED[kind](**arguments)
    with torch.device("meta"):  # Allocates nothing, whatever sizes the file claims.
        module: nn.Module = _LEARNED[kind](**arguments)
    state = {name.removeprefix(prefix): tensors.pop(name) for name in list(tensors) if name.startswith(prefix)}
    module.load_state_dict(state, assign=True)
    if isinstance(module, ShellDensity):
        _check_shell(module)
    return module.requires_grad_(False)
