"""Scenes and their files."""

import os
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import torch
from torch import Tensor, nn

from wrender.io.archive import read_archive, write_archive
from wrender.model.lights import EnvMap
from wrender.model.materials import ScaledAlbedo
from wrender.model.storage import describe, rebuild
from wrender.model.values import Value
from wrender.model.volume import Volume
from wrender.ops._checks import choose_device

SCENE_FILE, CHECKPOINT_FILE = "scene.safetensors", "checkpoint.safetensors"  # In a run folder


def _members(name: str, given: Sequence[nn.Module], kind: type) -> nn.ModuleList:
    if not isinstance(given, Sequence | nn.ModuleList) or not all(isinstance(member, kind) for member in given):
        raise TypeError(f"{name} must be a list of {kind.__name__}s")
    return nn.ModuleList(given)


class Scene(nn.Module):
    """Objects and the lights on them. Their tensors are held by reference, so an edit shows in the next render."""

    objects: Sequence[Volume]
    lights: Sequence[EnvMap]

    def __init__(self, objects: Sequence[Volume], lights: Sequence[EnvMap] = ()) -> None:
        super().__init__()
        self.add_module("objects", _members("objects", objects, Volume))
        self.add_module("lights", _members("lights", lights, EnvMap))

    @property
    def has_materials(self) -> bool:
        """Whether anything scatters light. If not, the scene only emits and cannot be relit."""
        return any(volume.material is not None for volume in self.objects)

    def blank(self) -> Tensor:
        """An empty tensor with the device and precision that the scene is rendered in: those of its densities."""
        held = chain((volume.values for volume in self.objects), (light.texels for light in self.lights))
        return next(held, torch.empty(0)).new_empty(0)

    def bounding_sphere(self) -> tuple[Tensor, float]:
        """The centre, on the CPU, and the radius of a sphere around all that has density."""
        corners = torch.cat([torch.empty(0, 3), *(volume.filled_points() for volume in self.objects)])
        if len(corners) == 0:
            raise ValueError("the scene is empty")
        centre = (corners.amin(0) + corners.amax(0)) / 2
        return centre, float((corners - centre).norm(dim=1).max())

    def relit(self, lights: Sequence[EnvMap], albedo_scale: Value = (1.0, 1.0, 1.0)) -> "Scene":
        """The same objects under other lights, with their albedo multiplied by one number or three."""
        if not self.has_materials:
            raise ValueError(
                "the scene has no materials, so its light cannot be changed; fit it with the flash-cache method"
            )
        objects = [
            v
            if v.material is None
            else Volume(v.density, v.bounds, ScaledAlbedo(v.material, albedo_scale), normals=v.normals)
            for v in self.objects
        ]
        return Scene(objects, lights)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a safetensors file, completely or not at all."""
        tensors: dict[str, Tensor] = {}
        content = {
            name: [describe(member, f"{name}.{index}", tensors) for index, member in enumerate(members)]
            for name, members in (("objects", self.objects), ("lights", self.lights))
        }
        write_archive(path, "scene", content, tensors)


def load(path: str | os.PathLike[str], device: torch.device | str | None = None) -> Scene:
    """Open a scene file, or the scene of a run folder, on `device`: by default CUDA, where there is one."""
    file = Path(path) / SCENE_FILE if Path(path).is_dir() else Path(path)
    if not file.exists() and (Path(path) / CHECKPOINT_FILE).exists():
        raise FileNotFoundError(f"{path}: the fit has not finished; continue it with --resume")
    content, tensors = read_archive(file, "scene")
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise ValueError(f"{file}: the scene holds a NaN or an infinity")
    try:
        scene = Scene(**{name: [rebuild(member, tensors) for member in members] for name, members in content.items()})
    except (AttributeError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise ValueError(f"{file}: not a valid scene ({' '.join(repr(error).split())})") from None
    return scene.to(choose_device(device))
