"""A striped vase, a gold ring, a glossy ball and a matte block, on a chequered plate."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from wrender.model.grids import ShellDensity, cells_over, extent, lattice
from wrender.model.materials import Finish, Material
from wrender.model.surface_fields import NormalField
from wrender.model.volume import Volume
from wrender.scenes.skies import sky
from wrender.transport.scene import Scene

_BOUNDS = (-1.05, -1.05, -0.5), (1.05, 1.05, 0.7)
_TOP = -0.33  # Of the plate
# Two colours, roughness and metalness, in the order of `_distances`
_PAINTS = [
    [0.72, 0.7, 0.66, 0.3, 0.33, 0.38, 0.6, 0],
    [0.8, 0.78, 0.72, 0.03, 0.3, 0.33, 0.3, 0],
    [0.95, 0.68, 0.25, 0.95, 0.68, 0.25, 0.4, 1],
    [0.7, 0.05, 0.04, 0.7, 0.05, 0.04, 0.27, 0],
    [0.1, 0.22, 0.65, 0.1, 0.22, 0.65, 0.8, 0],
]


def _rounded(rounding: float, *overhangs: Tensor) -> Tensor:
    """The distance to a box-like shape, from how far a point overhangs each pair of its faces."""
    stacked = torch.stack(overhangs) + rounding
    return stacked.clamp_min(0).square().sum(0).sqrt() + stacked.amax(0).clamp_max(0) - rounding


def _turned(x: Tensor, y: Tensor, angle: float) -> tuple[Tensor, Tensor]:
    return math.cos(angle) * x + math.sin(angle) * y, math.cos(angle) * y - math.sin(angle) * x


def _distances(positions: Tensor) -> Tensor:
    """Signed distances to the five things, shape (5, ...)."""
    x, y, z = positions.movedim(-1, 0).contiguous()
    z = z - _TOP
    plate = _rounded(0.04, torch.hypot(x, y) - 1, (z + 0.06).abs() - 0.06)
    profile = 0.205 + 0.1 * torch.sin(6.3 * z - 0.2)
    vase = _rounded(0.03, 0.88 * (torch.hypot(x + 0.33, y - 0.36) - profile), (z - 0.45).abs() - 0.5)
    along, across = _turned(x - 0.45, y - 0.25, -0.35)
    ring = torch.hypot(torch.hypot(along, z - 0.34) - 0.26, across) - 0.095
    ball = torch.hypot(torch.hypot(x - 0.22, y + 0.47), z - 0.22) - 0.23
    along, across = _turned(x + 0.46, y + 0.36, 0.6)
    block = _rounded(0.04, along.abs() - 0.17, across.abs() - 0.17, (z - 0.14).abs() - 0.18)
    return torch.stack([plate, vase, ring, ball, block])


class _Paint(Material):
    def forward(self, positions: Tensor) -> Finish:
        thing = _distances(positions).min(0).indices
        x, y, z = positions.unbind(1)
        pattern = torch.where(thing == 0, torch.sin(10 * x) * torch.sin(10 * y), torch.sin(34 * z) - 0.3)
        paint = positions.new_tensor(_PAINTS).index_select(0, thing)
        albedo = torch.where(pattern[:, None] > 0, paint[:, 3:6], paint[:, :3])
        return Finish(albedo, paint[:, 6], paint[:, 7], torch.ones_like(x))


def still_life(resolution: int = 160) -> Scene:
    """The scene under the "daylight" sky, with `resolution` cells across. It fits the view of `dome`'s cameras."""
    cells = cells_over(_BOUNDS, resolution)
    distance = _distances(lattice(_BOUNDS, cells)).amin(0)
    density = ShellDensity.from_distance(distance, _BOUNDS, width=extent(_BOUNDS) / resolution / 4)
    # Interpolated differences are smooth, where the slope of a trilinear grid is faceted.
    normals = NormalField(density.grid.config() | {"width": 3}).requires_grad_(False)
    normals.grid.level(0).copy_(F.normalize(torch.stack(torch.gradient(distance), dim=-1), dim=-1).view(-1, 3))
    return Scene([Volume(density, material=_Paint(), normals=normals)], [sky("daylight")])
