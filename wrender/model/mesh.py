"""Triangle meshes."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

import torch
from torch import Tensor, nn

from wrender.io.meshes import read_mesh
from wrender.model.materials import CHANNELS, Disney, Material
from wrender.model.values import hold, is_constant
from wrender.ops._checks import check

_GLTF_CHANNELS = {"roughness": 1, "metallic": 2}


def _indices(name: str, given: Any, shape: tuple[int | str, ...], count: int, of: str) -> Tensor:
    indices = torch.as_tensor(given)
    indices = indices.long() if indices.dtype in (torch.int32, torch.uint32, torch.int16, torch.uint8) else indices
    check(name, indices, shape, integer=True)
    if indices.numel() and not 0 <= indices.min() <= indices.max() < count:
        raise ValueError(f"{name} must index the {count} {of}, but goes from {indices.min()} to {indices.max()}")
    return indices


def _coordinates(name: str, given: Any, shape: tuple[int | str, ...]) -> Tensor:
    tensor = given if isinstance(given, Tensor) else torch.as_tensor(given, dtype=torch.float32)
    check(name, tensor, shape)
    if not tensor.isfinite().all():
        raise ValueError(f"{name} must be finite, but holds a NaN or an infinity")
    return tensor


class Mesh(nn.Module):
    """Triangles, which are opaque and have two sides. Tensors are held by reference.

    Args:
        vertices: Shape (V, 3).
        faces: Rows of `vertices`, shape (F, 3).
        material: A `Disney` material, or a list of them.
        uv: Texture coordinates, shape (V, 2). As in glTF, (0, 0) is a texture's top left corner.
        normals: Shading normals, shape (V, 3). Without them, or where they are zero, faces are flat.
        material_index: With a list of materials, that of each face; shape (F,).
    """

    vertices: Tensor
    faces: Tensor
    uv: Tensor | None
    normals: Tensor | None
    material_index: Tensor | None

    def __init__(
        self,
        vertices: Tensor,
        faces: Tensor,
        material: Material | Sequence[Material],
        uv: Tensor | None = None,
        normals: Tensor | None = None,
        material_index: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.material = nn.ModuleList(material) if isinstance(material, Sequence) else material
        if not self.materials or not all(isinstance(member, Material) for member in self.materials):
            kinds = ", ".join(type(member).__name__ for member in self.materials) or "an empty list"
            raise TypeError(f"material must be a Disney material or a list of them, not {kinds}")
        hold(self, "vertices", _coordinates("vertices", vertices, ("V", 3)))
        count = len(self.vertices)
        hold(self, "faces", _indices("faces", faces, ("F", 3), count, "vertices"))
        for name, given, width in ("uv", uv, 2), ("normals", normals, 3):
            hold(self, name, None if given is None else _coordinates(name, given, (count, width)))
        if material_index is not None:
            shape = (len(self.faces),)
            material_index = _indices("material_index", material_index, shape, len(self.materials), "materials")
        elif len(self.materials) > 1:
            raise ValueError(f"{len(self.materials)} materials need a material_index of shape ({len(self.faces)},)")
        hold(self, "material_index", material_index)
        for member in self.materials:
            for name, value in member.look().items():
                if isinstance(value, Tensor) and not is_constant(value, CHANNELS[name]):
                    self.as_table(name, value)
                if name == "normal_map" and uv is None:
                    raise ValueError(f"a normal_map needs uv of shape ({count}, 2)")

    @staticmethod
    def load(
        path: str | os.PathLike[str], material: Material | None = None, up: Literal["y", "z"] | None = None
    ) -> "Mesh":
        """Read a glTF, GLB, OBJ or PLY file as one mesh, with its materials and textures.

        Args:
            path: The file.
            material: Used for all faces in place of the file's materials.
            up: The file's axis that is turned to +z. By default that is y for glTF, and the others stay as they are.
        """
        data = read_mesh(path, up)
        materials = [Disney(**arguments) for arguments in data.materials] if material is None else [material]
        if len(materials) == 1:
            return Mesh(data.vertices, data.faces, materials[0], data.uv, data.normals)
        return Mesh(data.vertices, data.faces, materials, data.uv, data.normals, data.material_index)

    def config(self) -> dict[str, Any]:
        return {
            name: getattr(self, name) for name in ("vertices", "faces", "material", "uv", "normals", "material_index")
        }

    @property
    def materials(self) -> list[Material]:
        """The materials as a list, even if there is only one."""
        return list(self.material) if isinstance(self.material, nn.ModuleList) else [self.material]  # type: ignore[arg-type]

    def with_material(self, change: Callable[[Any], Any]) -> "Mesh":
        changed = [change(member) for member in self.materials]
        material = changed if len(changed) > 1 else changed[0]
        return Mesh(self.vertices, self.faces, material, self.uv, self.normals, self.material_index)

    def geometry(self) -> Iterable[Tensor]:
        return [self.vertices]

    def filled_points(self) -> Tensor:
        """The corners of the faces, on the CPU; shape (N, 3)."""
        return self.vertices.detach()[self.faces.unique()].float().cpu()

    def as_table(self, name: str, value: Tensor) -> Tensor:
        """A value that varies over the mesh: as an (H, W, C) texture or (V, C) rows, with one channel or three."""
        count, channels = len(self.vertices), CHANNELS[name]
        if value.shape == (count, *channels) or value.shape == (count, 1):
            return value.reshape(count, -1)
        table = value[..., None] if value.ndim == 2 and not channels else value
        if table.ndim == 3 and table.shape[2] in (3, 4) and (channels or name in _GLTF_CHANNELS):
            table = table[..., :3] if channels else table[..., _GLTF_CHANNELS[name], None]
        elif table.ndim != 3 or table.shape[2] != 1:
            raise ValueError(
                f"{name} of a mesh must be a constant, a callable, a texture of shape (H, W, {3 if channels else 1}) "
                f"or per vertex, {(count, *channels)}, but has shape {tuple(value.shape)}"
            )
        if self.uv is None:
            raise ValueError(f"{name} is a texture, so the mesh needs uv of shape ({count}, 2)")
        return table
