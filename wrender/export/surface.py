"""The triangles on which rays end in a volume."""

import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from skimage.measure import marching_cubes
from torch import Tensor

from wrender import ops
from wrender.io.extras import import_extra
from wrender.model.grids import ShellDensity, cells_over, extent
from wrender.model.values import evaluate
from wrender.model.volume import Volume
from wrender.ops.density import Bounds

POINTS_AT_ONCE = 2**16
_PROBES = 2**16
_OUTLINE_WEIGHT = 0.75  # Measured: renders of the mesh are then closest to those of the fit.
_LOG_RANGE = 8.0  # Around the surface's density. Beyond it a lattice point is simply inside or outside.
_FLOATER_SIDE, _FLOATER_SHARE = 1 / 50, 0.01  # Of the box's longest side, and of the largest part's volume
_PORE_CELLS, _CREASE_CELLS = 3, 2  # An opening narrower than the first is kept only as deep as the second.
_BORDER = 2  # Empty cells around the lattice, which close the surface


class Triangles(NamedTuple):
    """On the CPU, and anticlockwise from outside."""

    vertices: Tensor  # (V, 3)
    faces: Tensor  # (F, 3)

    def area_normals(self) -> Tensor:
        """Each face's normal, as long as twice its area; shape (F, 3)."""
        a, b, c = self.vertices[self.faces].unbind(1)
        return torch.linalg.cross(b - a, c - a)

    def only(self, kept: Tensor) -> "Triangles":
        """These faces, without the vertices that they do not use."""
        used, faces = self.faces[kept].unique(return_inverse=True)
        return Triangles(self.vertices[used], faces)


def unit(vectors: Tensor, fallback: Tensor) -> Tensor:
    """Normalise at any scale, with `fallback` for vectors that have no direction."""
    length = vectors.double().norm(dim=-1, keepdim=True)
    return torch.where(length > 0, (vectors / length).to(vectors), fallback)


def _log_density(volume: Volume, positions: Tensor) -> Tensor:
    parts = positions.split(POINTS_AT_ONCE)
    return torch.cat([evaluate("density", volume.density, (), part, bounds=volume.bounds) for part in parts]).log()


def _surface_level(volume: Volume, field: ops.DensityField) -> float:
    """The log density at which a hard surface best stands in for the soft one, found with rays from all sides.

    A ray that grazes a soft surface ends further out than one that meets it head-on. So the level lies between the
    median at which rays end, and that at which the outline covers as much as the volume's.
    """
    indices = torch.arange(_PROBES, device=field.table.device)
    u, (low, high) = ops.sobol(indices[0], indices, 7, 0, field.table.dtype), field.table.new_tensor(volume.bounds)
    directions = F.normalize(u[:, 3:6] - 0.5, dim=1)
    origins = torch.lerp(low, high, u[:, :3]) - math.dist(*volume.bounds) * directions
    distances = ops.free_flight(field, origins, directions, u.new_tensor(0.5), jitter=u[:, 6])
    ends = (origins + distances[:, None] * directions)[distances.isfinite()]
    if len(ends) == 0:
        raise ValueError("the scene has no surface to export: no part of it stops half of the light")
    ending = float(_log_density(volume, ends).median())

    samples = ops.march(field, origins, directions, jitter=u[:, 6])
    peaks = u.new_zeros(_PROBES).scatter_reduce(0, samples.rays, samples.density, "amax")
    outline = float(peaks.topk(len(ends)).values[-1].log())
    return ending - max(_OUTLINE_WEIGHT * (ending - outline), math.log(2))  # Below a uniform solid's density


def _insideness(volume: Volume, field: ops.DensityField, cells: tuple[int, ...]) -> np.ndarray:
    """The log density over that of the surface, or a solid's depth in cells, at the cells' centres."""
    low, high = field.table.new_tensor(volume.bounds)
    solid = volume.density if isinstance(volume.density, ShellDensity) and field.relief else None
    level, cell = 0.0 if solid else _surface_level(volume, field), extent(volume.bounds) / max(cells)
    assert field.clearance is not None
    filled = F.interpolate((field.clearance == 0).byte()[None, None], cells, mode="nearest-exact")[0, 0]
    values = np.full(cells, -_LOG_RANGE, dtype=np.float32)
    for x, layer in enumerate(filled):
        if len(index := F.pad(layer.nonzero(), (1, 0), value=x)):
            centres = torch.lerp(low, high, (index + 0.5).to(low) / low.new_tensor(cells))
            found = solid.depth(centres) / cell if solid else _log_density(volume, centres) - level
            values[tuple(index.T.cpu().numpy())] = found.clamp(-_LOG_RANGE, _LOG_RANGE).cpu().numpy()
    return np.pad(values, _BORDER, constant_values=-_LOG_RANGE)


def _outside(empty: np.ndarray) -> np.ndarray:
    """The empty cells that are connected to the lattice's border."""
    spaces, _ = ndimage.label(empty)
    return np.asarray(spaces == spaces[0, 0, 0])


def _drop_floaters(values: np.ndarray) -> None:
    parts, _ = ndimage.label(solid := values >= 0, np.ones((3, 3, 3)))
    if not solid.any():
        raise ValueError("the surface is thinner than the lattice's cells; raise the resolution")
    sizes = np.bincount(parts[solid])
    floating = sizes < min((_FLOATER_SIDE * max(values.shape)) ** 3, _FLOATER_SHARE * sizes.max())
    values[solid & floating[parts]] = -_LOG_RANGE


def _fill_hidden(values: np.ndarray) -> None:
    """Fill the cavities that are closed, or open only through pores. No photo constrains a fit in there."""
    empty = values < 0
    roomy = _outside(ndimage.minimum_filter(empty, _PORE_CELLS))
    shallow = empty & ndimage.maximum_filter(roomy, _PORE_CELLS + 2 * _CREASE_CELLS)
    values[empty & ~_outside(shallow)] = _LOG_RANGE


def from_box(points: Tensor, bounds: Bounds) -> Tensor:
    """Box coordinates to the world's, in float64. They start at the low corner, and the longest side is one."""
    return points.double() * extent(bounds) + torch.tensor(bounds[0], dtype=torch.float64)


def extract(volume: Volume, field: ops.DensityField, resolution: int) -> Triangles:
    """The outer surface in box coordinates, by marching cubes with `resolution` cells along the longest side."""
    cells = cells_over(volume.bounds, resolution)
    values = _insideness(volume, field, cells)
    _drop_floaters(values)
    _fill_hidden(values)
    vertices, faces, *_ = marching_cubes(values, 0.0, gradient_direction="ascent")
    spacing = np.diff(volume.bounds, axis=0)[0] / extent(volume.bounds) / cells
    return Triangles(
        torch.from_numpy((vertices + 0.5 - _BORDER) * spacing).float(), torch.from_numpy(faces.astype(np.int64))
    )


def simplify(mesh: Triangles, count: int) -> Triangles:
    """Collapse edges by their quadric error, until about `count` faces are left."""
    library = import_extra("fast_simplification", "export")
    if len(mesh.faces) > count:
        vertices, faces = library.simplify(mesh.vertices.numpy(), mesh.faces.numpy(), target_count=count, agg=5)
        mesh = Triangles(torch.from_numpy(vertices).float(), torch.from_numpy(faces).long())
    return mesh.only(mesh.area_normals().norm(dim=1) > 0)
