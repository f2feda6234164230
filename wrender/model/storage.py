"""Models as JSON and tensors. Only the classes listed here are ever rebuilt, so a file cannot run code."""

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


def rebuild(description: Any, tensors: dict[str, Tensor]) -> Any:
    """The inverse of `describe`. Nothing in the result requires a gradient."""
    if isinstance(description, dict) and "tensor" in description:
        return tensors[description["tensor"]]
    if isinstance(description, list):
        return [rebuild(member, tensors) for member in description]
    if not (isinstance(description, dict) and "kind" in description):
        return description
    kind, prefix = description["kind"], description["place"] + "."
    arguments = {name: rebuild(x, tensors) for name, x in description["arguments"].items()}
    if kind not in _LEARNED:
        return _ASSEMBLED[kind](**arguments)
    with torch.device("meta"):  # Allocates nothing, whatever sizes the file claims.
        module: nn.Module = _LEARNED[kind](**arguments)
    state = {name.removeprefix(prefix): x for name, x in tensors.items() if name.startswith(prefix)}
    module.load_state_dict(state, assign=True)
    return module.requires_grad_(False)
