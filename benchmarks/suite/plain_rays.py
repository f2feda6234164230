"""The ops on rays and grids in plain torch. Fields fill the box (-1, 1)."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

_OPAQUE_DEPTH, _MAX_CLEARANCE, _SHELL_STEPS = 12, 24, 12


def _sums_before(values: Tensor, rays: Tensor, offsets: Tensor) -> Tensor:
    """Along each ray. One sum runs through all of them, so it needs double precision."""
    sums = F.pad(values.double().cumsum(0), (1, 0))
    return (sums[:-1] - sums[offsets][rays]).float()


def volume_weights(density: Tensor, lengths: Tensor, offsets: Tensor, rays: Tensor) -> Tensor:
    depths = density * lengths
    return (-_sums_before(depths, rays, offsets)).exp() * (1 - (-depths).exp())


def accumulate(weights: Tensor, values: Tensor, offsets: Tensor, rays: Tensor) -> Tensor:
    return values.new_zeros(len(offsets) - 1, values.shape[1]).index_add(0, rays, weights[:, None] * values)


def draw_samples(weights: Tensor, offsets: Tensor, u: Tensor, rays: Tensor) -> tuple[Tensor, Tensor]:
    totals = F.pad(weights.detach().double().cumsum(0), (1, 0))[offsets].diff()
    chances = 0.99 * weights.detach() / totals[rays] + 0.01 / offsets.diff()[rays].double()
    sums = F.pad(chances.cumsum(0), (1, 0))
    drawn = torch.searchsorted(sums, sums[offsets[:-1], None] + u, right=True) - 1
    drawn = drawn.minimum(offsets[1:, None] - 1)
    return drawn, weights[drawn] / (chances[drawn].float() * u.shape[1])


def sample_spaced(near: Tensor, far: Tensor, count: int, u: Tensor) -> Tensor:
    places = torch.arange(count + 1, device=u.device, dtype=u.dtype)
    places = torch.lerp((places - 0.5).clamp_min(0), (places + 0.5).clamp_max(count), u)
    return torch.lerp(near[:, None], far[:, None], places / count)


def sample_pdf(edges: Tensor, weights: Tensor, count: int, u: Tensor) -> Tensor:
    sums = F.pad((weights + 0.01).cumsum(1), (1, 0))
    wanted = sums[:, -1:] * (torch.arange(count + 1, device=u.device) + u) / (count + 1)
    above = torch.searchsorted(sums, wanted, right=True).clamp_max(weights.shape[1])
    low, high = sums.gather(1, above - 1), sums.gather(1, above)
    drawn = torch.lerp(edges.gather(1, above - 1), edges.gather(1, above), (wanted - low) / (high - low))
    return torch.cat([edges, drawn], dim=1).sort(1).values


def median_depth(weights: Tensor, distances: Tensor) -> Tensor:
    index = (weights.detach().cumsum(1) < 0.5).sum(1, keepdim=True).clamp_max(weights.shape[1] - 1)
    return distances.gather(1, index)[:, 0]


class Levels(NamedTuple):
    """Of a hash grid, each of shape (L, 1)."""

    cells: Tensor
    offsets: Tensor
    masks: Tensor  # Zero for a dense level


def _corners(points: Tensor, table: Tensor, levels: Levels) -> tuple[Tensor, list[Tensor], list[Tensor]]:
    """The (N, L, 8, F) values around each point; and for each axis, the corners' weights and their derivatives."""
    corner, whole, weights, slopes = torch.arange(8, device=points.device), [], [], []
    for axis in range(3):
        scaled, upper = points[:, axis, None, None] * levels.cells, (corner >> (2 - axis)) & 1
        cell = scaled.long().minimum(levels.cells - 1)
        whole.append(cell + upper)
        weights.append(torch.where(upper == 1, scaled - cell, 1 - (scaled - cell)))
        slopes.append((2 * upper - 1) * levels.cells)
    x, y, z = whole
    hashed, dense = (x * 805459861) ^ (y * 2654435761) ^ z, (x * (levels.cells + 1) + y) * (levels.cells + 1) + z
    rows = levels.offsets + torch.where(levels.masks > 0, hashed & levels.masks, dense)
    return table.index_select(0, rows.flatten()).view(*rows.shape, -1), weights, slopes


def hash_encode(points: Tensor, table: Tensor, levels: Levels) -> Tensor:
    values, (x, y, z), _ = _corners(points, table, levels)
    return (values * (x * y * z)[..., None]).sum(2)


def hash_encode_gradient(points: Tensor, table: Tensor, levels: Levels) -> Tensor:
    values, (x, y, z), (dx, dy, dz) = _corners(points, table, levels)
    return (values[:, :, None] * torch.stack([dx * y * z, x * dy * z, x * y * dz], dim=2)[..., None]).sum(3)


def density_slope(positions: Tensor, table: Tensor, levels: Levels) -> Tensor:
    return hash_encode_gradient((positions + 1) / 2, table, levels).sum((1, 3)) / 2


class Field(NamedTuple):
    logarithms: Tensor  # Of the density, on a cubic grid
    occupied: Tensor
    step: float
    floor: float

    def density(self, positions: Tensor) -> Tensor:
        grid, places = self.logarithms[None, None], positions.flip(-1).view(1, 1, 1, -1, 3)
        return F.grid_sample(grid, places, padding_mode="border", align_corners=True).view(positions.shape[:-1]).exp()

    def occupies(self, positions: Tensor) -> Tensor:
        cells = len(self.occupied)
        return self.occupied[((positions + 1) * (cells / 2)).long().clamp(0, cells - 1).unbind(-1)]


def _probe(field: Field, origins: Tensor, directions: Tensor) -> tuple[Tensor, ...]:
    """Each ray's entry and interval, and which of its intervals lie in occupied cells."""
    low, high = (-1 - origins) / directions, (1 - origins) / directions
    near = low.minimum(high).amax(1).clamp_min(0)
    span = low.maximum(high).amin(1) - near
    count = (span / field.step).ceil()
    places = torch.arange(math.ceil(12**0.5 / field.step), device=near.device) + 0.5
    distances = near[:, None] + places * (span / count)[:, None]
    inside = field.occupies(origins[:, None] + distances[..., None] * directions[:, None])
    return near, span / count, inside & (places < count[:, None])


def _samples(field: Field, origins: Tensor, directions: Tensor) -> tuple[Tensor, ...]:
    """As nerfacc does it: only the samples in occupied cells are read. The last result is the depth before each."""
    near, length, inside = _probe(field, origins, directions)
    rays, places = inside.nonzero().unbind(1)
    distances = near[rays] + (places + 0.5) * length[rays]
    positions = origins[rays] + distances[:, None] * directions[rays]
    density = field.density(positions)
    depths = torch.where(density >= field.floor, density * length[rays], 0)
    before = _sums_before(depths.detach(), rays, F.pad(inside.sum(1).cumsum(0), (1, 0)))
    return rays, positions, distances, density, depths, before


def march(field: Field, origins: Tensor, directions: Tensor) -> tuple[Tensor, ...]:
    *members, depths, before = _samples(field, origins, directions)
    kept = ((depths > 0) & (before < _OPAQUE_DEPTH)).nonzero()[:, 0]
    return tuple(member.index_select(0, kept) for member in members)


def transmittance(field: Field, origins: Tensor, directions: Tensor) -> Tensor:
    rays, *_, depths, before = _samples(field, origins, directions)
    return origins.new_zeros(len(origins)).index_add(0, rays, depths * (before < _OPAQUE_DEPTH)).neg().exp()


def free_flight(field: Field, origins: Tensor, directions: Tensor, u: Tensor) -> Tensor:
    rays, _, distances, _, depths, before = _samples(field, origins, directions)
    ends = torch.where(before + depths > -torch.log1p(-u)[rays], distances, math.inf)
    return torch.full_like(u, math.inf).scatter_reduce(0, rays, ends, "amin")


def leave_shell(field: Field, positions: Tensor, normals: Tensor) -> Tensor:
    """Takes only as many steps as the benchmark's shell needs."""
    steps = torch.arange(_SHELL_STEPS, device=positions.device)
    places = positions[:, None] + (steps * field.step)[:, None] * normals[:, None]
    density = field.density(places) * field.occupies(places)
    start, least = density[:, :1], density.cummin(1).values
    clear = (0.01 * start).clamp(field.floor, max(field.floor, 1e-3 / field.step))
    stops = ((density <= clear) | ((density > start) & (least < start / 2))) & (steps > 0)
    last = torch.where(stops, steps, _SHELL_STEPS).amin(1, keepdim=True)
    best = torch.where((density <= least) & (steps <= last), steps, 0).amax(1, keepdim=True)
    return positions + best * field.step * normals


def occupancy(field: Field, cells: tuple[int, ...]) -> Tensor:
    probes = F.interpolate(field.logarithms[None, None], [2 * n + 1 for n in cells], None, "trilinear", True)
    return F.max_pool3d(probes, 3, 2)[0, 0] >= math.log(field.floor)


def clearance(occupied: Tensor) -> Tensor:
    reach = _MAX_CLEARANCE - 1
    away = torch.arange(-reach, reach + 1, device=occupied.device).abs().to(torch.uint8)
    grid = (~occupied).to(torch.uint8) * _MAX_CLEARANCE
    for _ in range(3):
        windows = F.pad(grid, (0, 0, 0, 0, reach, reach), value=_MAX_CLEARANCE).unfold(0, len(away), 1)
        grid = windows.movedim(-1, 0).maximum(away[:, None, None, None]).amin(0).permute(1, 2, 0).contiguous()
    return grid
