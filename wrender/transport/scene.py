"""Scenes and their files."""

import math
import os
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from wrender.io.archive import read_archive, write_archive
from wrender.model.lights import EnvMap, Light, PointLight
from wrender.model.materials import Material, Medium, ScaledAlbedo
from wrender.model.mesh import Mesh
from wrender.model.nerf import NeRF
from wrender.model.storage import describe, rebuild
from wrender.model.values import Value
from wrender.model.volume import Volume
from wrender.ops._checks import choose_device
from wrender.ops.density import as_bounds

SCENE_FILE, CHECKPOINT_FILE = "scene.safetensors", "checkpoint.safetensors"  # In a run folder


def _members(name: str, given: Sequence[nn.Module], kinds: tuple[type, ...]) -> nn.ModuleList:
    expected = f"{name} must be a list of {' or '.join(kind.__name__ for kind in kinds)} objects"
    if not isinstance(given, Sequence | nn.ModuleList):
        raise TypeError(f"{expected}, not a {type(given).__name__}")
    for index, member in enumerate(given):
        if not isinstance(member, kinds):
            raise TypeError(f"{expected}, but {name}[{index}] is a {type(member).__name__}")
    return nn.ModuleList(given)


def as_direction(name: str, given: Any) -> tuple[float, ...]:
    """Three numbers, scaled to unit length."""
    try:
        numbers = [float(x) for x in given]
    except (TypeError, ValueError):
        numbers = []
    if len(numbers) != 3 or not 0 < (length := math.hypot(*numbers)) < math.inf:
        raise ValueError(f"{name} must be a direction of three numbers, but is {given!r}")
    return tuple(x / length for x in numbers)


class Scene(nn.Module):
    """Objects and the lights on them. Their tensors are held by reference, so an edit shows in the next render."""

    objects: Sequence[Volume | Mesh | NeRF]
    lights: Sequence[Light]

    def __init__(
        self,
        objects: "Sequence[Volume | Mesh | NeRF | Scene]",
        lights: Sequence[Light] = (),
        *,
        up: Sequence[float] = (0, 0, 1),
        box: Any = None,
    ) -> None:
        """A scene among the objects, such as a fit, stands for its objects, without its lights.

        Orbits, the viewer and the lights that they place follow `up`. `box` is the low and high corner of the object,
        in a fit of photos with a background.
        """
        super().__init__()
        self.up, self.box = as_direction("up", up), None if box is None else as_bounds(box)
        if isinstance(objects, Sequence):
            objects = [x for member in objects for x in (member.objects if isinstance(member, Scene) else [member])]
        self.add_module("objects", _members("objects", objects, (Volume, Mesh, NeRF)))
        self.add_module("lights", _members("lights", lights, (EnvMap, PointLight)))
        if len(objects) > 1 and self.nerf is not None:
            raise ValueError("a NeRF has no bounds and places its own samples, so it must be its scene's only object")

    @property
    def nerf(self) -> NeRF | None:
        """The scene's object, if that is a classic NeRF."""
        return next((member for member in self.objects if isinstance(member, NeRF)), None)

    @property
    def has_materials(self) -> bool:
        """Whether anything scatters light. If not, the scene only emits and cannot be relit."""
        return any(member.material is not None for member in self.objects)

    def blank(self, default: Tensor | None = None) -> Tensor:
        """An empty tensor with the device and precision that the scene is rendered in.

        They are those of its first density or mesh, else of any tensor that it holds, else of `default`.
        """
        held = chain(*(member.geometry() for member in self.objects), self.parameters(), self.buffers())
        usable = (tensor for tensor in held if tensor.dtype in (torch.float32, torch.float64))
        return next(usable, torch.empty(0) if default is None else default).new_empty(0)

    def bounding_sphere(self) -> tuple[Tensor, float]:
        """The centre, on the CPU, and the radius of a sphere around all meshes and all that has density.

        A fit that holds its object's surroundings too gives the sphere that is as wide as its `box`.
        """
        if self.box is not None and not self.has_materials:
            low, high = torch.tensor(self.box)
            return (low + high) / 2, float((high - low).max()) / 2
        corners = torch.cat([torch.empty(0, 3), *(member.filled_points() for member in self.objects)])
        if len(corners) == 0:
            raise ValueError("the scene is empty")
        centre = (corners.amin(0) + corners.amax(0)) / 2
        return centre, float((corners - centre).norm(dim=1).max())

    def relit(self, lights: Sequence[Light], albedo_scale: Value = (1.0, 1.0, 1.0)) -> "Scene":
        """The same objects under other lights, with the albedo of their surfaces multiplied by one number or three."""
        if not self.has_materials:
            raise ValueError(
                "the scene has no materials, so its light cannot be changed; fit it with the flash-cache method"
            )

        def scaled(material: Material | Medium) -> Material | Medium:
            return material if isinstance(material, Medium) else ScaledAlbedo(material, albedo_scale)

        objects = [x.with_material(scaled) for x in self.objects if not isinstance(x, NeRF)]
        return Scene(objects, lights, up=self.up, box=self.box)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a safetensors file, completely or not at all."""
        tensors: dict[str, Tensor] = {}
        content = {name: describe(getattr(self, name), name, tensors) for name in ("objects", "lights", "up", "box")}
        write_archive(path, "scene", content, tensors)


def load(path: str | os.PathLike[str], device: torch.device | str | None = None) -> Scene:
    """Open a scene file, or the scene of a run folder, on `device`: by default CUDA, where there is one."""
    file = Path(path) / SCENE_FILE if Path(path).is_dir() else Path(path)
    if not file.exists() and (Path(path) / CHECKPOINT_FILE).exists():
        raise FileNotFoundError(f"{path}: the fit has not finished; continue it with --resume")
    content, tensors = read_archive(file, "scene")
    extremes = (end for x in tensors.values() if x.is_floating_point() and x.numel() for end in x.aminmax())
    if not all(end.isfinite() for end in extremes):
        raise ValueError(f"{file}: the scene holds a NaN or an infinity")
    try:
        scene = Scene(**{name: rebuild(members, tensors) for name, members in content.items()})
    except (AttributeError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise ValueError(f"{file}: not a valid scene ({' '.join(repr(error).split())})") from None
    return scene.to(choose_device(device))
