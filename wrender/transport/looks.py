"""Materials as the kernels read them: constants, textures, and what is left to torch."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from wrender.model.materials import CHANNELS, WRAPS, Medium
from wrender.model.mesh import Mesh
from wrender.model.values import Value, evaluate, is_constant, may_need_gradient, moved, takes_directions
from wrender.model.volume import Volume
from wrender.ops._bridge import kernels

# Where each value begins in the kernels' `Look`
_COLUMNS = {"finish": 0, "albedo": 0, "roughness": 3, "g": 3, "metallic": 4, "specular": 5}
_COLUMNS |= {"emission": 6, "color": 6, "normals": 9, "normal_map": 9}
LOOK_WIDTH = 12
_LINEAR = "albedo", "emission", "color"  # Their gradients need no derivative of the BRDF.


def _columns(name: str) -> slice:
    return slice(_COLUMNS[name], _COLUMNS[name] + (*CHANNELS[name], 1)[0])


def _stored(name: str, value: Any) -> Any:
    return (value + 1) / 2 if name == "g" else value


class Thing:
    """A volume, or the faces of a mesh that share a material."""

    def __init__(self, owner: Volume | Mesh, look: dict[str, Value], wrap: Any = None, first_vertex: int = 0) -> None:
        self.owner, self.look, self.wrap, self.first_vertex = owner, look, wrap, first_vertex
        self.constants = {name: value for name, value in look.items() if is_constant(value, CHANNELS[name])}
        varying = {name: value for name, value in look.items() if name not in self.constants}
        self.tables: dict[str, Tensor] = {}
        if isinstance(owner, Mesh):
            self.tables = {name: owner.as_table(name, x) for name, x in varying.items() if isinstance(x, Tensor)}
        self.deferred = {name: value for name, value in varying.items() if name not in self.tables}
        emitted = look.get("emission", look.get("color", 0))
        self.emits = callable(emitted) or isinstance(emitted, Tensor) or bool(np.count_nonzero(emitted))

    @property
    def turns_with_view(self) -> bool:
        color = self.deferred.get("color")
        return callable(color) and takes_directions(color)

    @property
    def may_need_gradient_in_torch(self) -> bool:
        return any(map(may_need_gradient, self.deferred.values()))

    @property
    def may_need_brdf_gradient(self) -> bool:
        return any(may_need_gradient(value) for name, value in self.look.items() if name not in _LINEAR)

    def brightness(self) -> float:
        """The mean emitted radiance, where a kernel can read it."""
        emitted = self.tables.get("emission", self.constants.get("emission", 0))
        return float(torch.as_tensor(emitted).detach().abs().mean(dtype=torch.float64))

    def answer(self, constants: Tensor, positions: Tensor, directions: Tensor) -> Tensor:
        """The (N, LOOK_WIDTH) looks where rays ended, given the thing's row of constants. Textures come later."""
        looks = constants.repeat(len(positions), 1)
        for name, value in self.deferred.items():
            if name == "finish" and callable(value):
                found = torch.column_stack(tuple(value(positions)))
            else:
                more = [directions] if name == "color" and self.turns_with_view else []
                bounds = self.owner.bounds if isinstance(self.owner, Volume) else None
                found = evaluate(name, value, CHANNELS[name], positions, *more, bounds=bounds)
            looks[:, _columns(name)] = _stored(name, found).reshape(len(positions), -1)
        return looks


def constant_looks(things: list[Thing], like: Tensor) -> Tensor:
    """Shape (things, LOOK_WIDTH), and differentiable in the tensors among the constants."""
    numbers, tensors = np.zeros((len(things), LOOK_WIDTH)), []
    for row, thing in enumerate(things):
        for name, value in thing.constants.items():
            if isinstance(value, Tensor):
                tensors.append((row, name, value))
            else:
                numbers[row, _columns(name)] = _stored(name, np.asarray(value))
    looks = moved(torch.from_numpy(numbers), like)
    for row, name, value in tensors:
        looks[row, _columns(name)] = _stored(name, moved(value, like))
    return looks


def describe_things(
    things: list[Thing], like: Tensor, enter: Callable[[str, Tensor], int]
) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """The members of the kernels' `Thing`s and `Texture`s. `enter` gives a named tensor its place in the gradient."""
    kinds = kernels("world", like.dtype)
    described: list[dict[str, Any]] = []
    textures: list[dict[str, Any]] = []
    for thing in things:
        first = len(textures)
        for name, table in thing.tables.items():
            values, columns = table.to(like).contiguous(), _columns(name)
            height, width = values.shape[:2] if values.ndim == 3 else (0, 0)
            textures.append(
                {
                    "values": values.view(-1),
                    "channels": values.shape[-1],
                    "height": height,
                    "width": width,
                    "wrap": tuple(map(WRAPS.index, thing.wrap)),
                    "first_vertex": thing.first_vertex,
                    "column": columns.start,
                    "columns": columns.stop - columns.start,
                    "gradient": enter(name, values),
                }
            )
        material = thing.owner.material
        kind = kinds.GLOW if material is None else kinds.MEDIUM if isinstance(material, Medium) else kinds.SURFACE
        described.append(
            {
                "kind": kind,
                "deferred": int(bool(thing.deferred)),
                "emits": int(thing.emits),
                "own_normal": int("normals" in thing.look or "normal_map" in thing.look),
                "textures": (first, len(textures)),
            }
        )
    return described, textures
