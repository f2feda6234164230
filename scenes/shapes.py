"""Meshes with texture coordinates, and a cloud."""

import math
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from wrender.model.grids import lattice
from wrender.model.materials import Material
from wrender.model.mesh import Mesh

_PUFFS = [  # Centre and radius
    (-0.1, 0.0, -0.15, 0.5),
    (0.42, 0.1, -0.25, 0.33),
    (-0.5, -0.15, -0.3, 0.3),
    (0.1, 0.1, 0.35, 0.36),
    (-0.2, 0.45, 0.1, 0.25),
    (0.15, -0.45, -0.1, 0.27),
]


def _sheet(
    place: Callable[[Tensor, Tensor], tuple[Tensor, Tensor | None]], columns: int, rows: int, material: Material
) -> Mesh:
    """A lattice over texture coordinates, which `place` turns into vertices and normals."""
    u, v = torch.meshgrid(torch.linspace(0, 1, columns + 1), torch.linspace(0, 1, rows + 1), indexing="xy")
    index = torch.arange(u.numel()).view(u.shape)
    corners = torch.stack([index[:-1, :-1], index[1:, :-1], index[1:, 1:], index[:-1, 1:]], dim=-1).view(-1, 4)
    u, v = u.flatten(), v.flatten()
    vertices, normals = place(u, v)
    return Mesh(vertices, corners[:, [0, 1, 2, 0, 2, 3]].view(-1, 3), material, torch.stack([u, v], dim=1), normals)


def direction(azimuth: Tensor, elevation: Tensor) -> Tensor:
    azimuth, elevation = torch.broadcast_tensors(azimuth, elevation)
    return torch.stack([elevation.cos() * azimuth.cos(), elevation.cos() * azimuth.sin(), elevation.sin()], dim=-1)


def plane(material: Material, centre: Sequence[float] = (0, 0, 0), size: float = 2.0) -> Mesh:
    """A level square. Seen from above, with +y ahead, a texture on it is upright."""
    return _sheet(
        lambda u, v: (torch.tensor(centre) + size * torch.stack([u - 0.5, 0.5 - v, 0 * u], dim=1), None), 1, 1, material
    )


def sphere(material: Material, centre: Sequence[float] = (0, 0, 0), radius: float = 1.0, segments: int = 64) -> Mesh:
    """A smooth ball. The middle of a texture faces -y."""

    def place(u: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        normals = direction(math.tau * (u % 1 + 0.25), math.pi * (0.5 - v))
        return torch.tensor(centre) + radius * normals, normals

    return _sheet(place, segments, segments // 2, material)


def torus(
    material: Material, centre: Sequence[float] = (0, 0, 0), radius: float = 0.7, tube: float = 0.3, segments: int = 64
) -> Mesh:
    """A smooth ring that lies flat."""

    def place(u: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        around = math.tau * (u % 1 + 0.25)
        normals = direction(around, math.tau * (0.5 - v % 1))
        return torch.tensor(centre) + radius * direction(around, 0 * v) + tube * normals, normals

    return _sheet(place, segments, segments // 2, material)


def cloud(resolution: int = 32) -> Tensor:
    """A grid of densities from 0 to 1 for the bounds (-1, 1), with `resolution` values a side and an empty border."""
    points, puffs = lattice(((-1, -1, -1), (1, 1, 1)), [resolution - 1] * 3), torch.tensor(_PUFFS)
    inside = (puffs[:, 3] - (points[..., None, :] - puffs[:, :3]).norm(dim=-1)).amax(-1)
    billows = (9 * points + 2 * (5 * points.roll(1, -1)).sin()).sin().prod(-1)
    return F.hardtanh(0.5 + 4 * inside + 0.25 * billows, 0, 1) * (0.7 + 0.3 * billows) * (inside > -0.13)
