"""The visual hull: the space that no photo shows to be empty. It gives a fit its bounds and its starting shape."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy.ndimage import distance_transform_edt
from torch import Tensor

from wrender.fitting.framing import crossing
from wrender.model.camera import Camera
from wrender.model.grids import cells_over, extent, lattice
from wrender.ops.density import Bounds, as_bounds

_COVERED = 0.01  # The least alpha that counts as part of the object
_BLOCKS, _MAX_BLOCKS = 160, 512  # Across a silhouette, and across its photo
_SEARCH_CELLS, _HULL_CELLS = 40, 96
_MIN_SEEN = 1 / 3  # The share of the photos that must have a point in view
_MAX_DOUBTS = 0.15  # The share of them that may leave it out of view although they seem to show the whole object


class Silhouette(NamedTuple):
    """How far each part of a photo is from the object, in blocks of pixels that are sized to the object."""

    gaps: Tensor  # In pixels, for each block; infinite if the photo is empty
    block: int  # Pixels along a block's side
    size: int  # Pixels across the object
    cropped: bool  # Whether the object touches the border

    @staticmethod
    def whole(camera: Camera) -> "Silhouette":
        """Of a photo in which the object may be anywhere."""
        side = max(camera.width, camera.height)
        return Silhouette(torch.zeros(1, 1), side, side, True)

    @staticmethod
    def of(alpha: Tensor, valid: Tensor | None = None) -> "Silhouette":
        """A pixel that is not `valid` may hide the object, so it counts as a part of it."""
        covered = alpha > _COVERED if valid is None else (alpha > _COVERED) | ~valid
        if not covered.any():
            return Silhouette(torch.full((1, 1), math.inf), max(alpha.shape), 0, False)
        size = max(
            int(filled[-1] - filled[0]) + 1 for filled in (np.flatnonzero(covered.numpy().any(x)) for x in (0, 1))
        )
        block = math.ceil(max(size / _BLOCKS, max(alpha.shape) / _MAX_BLOCKS))
        empty = F.max_pool2d(covered[None].float(), block, ceil_mode=True)[0] == 0
        gaps = torch.from_numpy(distance_transform_edt(empty.numpy())).float() * block
        return Silhouette(gaps, block, size, bool(covered[[0, -1]].any() | covered[:, [0, -1]].any()))

    def at(self, pixels: Tensor) -> Tensor:
        """The gap at (..., 2) image positions. Those outside the photo read its border."""
        x, y = (pixels / self.block).long().unbind(-1)
        return self.gaps[y.clamp(0, self.gaps.shape[0] - 1), x.clamp(0, self.gaps.shape[1] - 1)]


class Hull(NamedTuple):
    bounds: Bounds
    inside: Tensor  # (X, Y, Z) cells over the bounds
    cut: bool = False  # Whether it may cut through what the photos show, as a box does

    def signed_distance(self) -> Tensor:
        """To the hull's surface, from each cell's centre; negative inside."""
        inside = F.pad(self.inside, (1,) * 6).numpy()
        cells = torch.from_numpy(distance_transform_edt(~inside) - distance_transform_edt(inside)).float()
        return (cells - cells.sign() / 2)[1:-1, 1:-1, 1:-1] * extent(self.bounds) / max(self.inside.shape)


def _carve(cameras: Sequence[Camera], silhouettes: Sequence[Silhouette], bounds: Bounds, resolution: int) -> Hull:
    """Keep every cell that might hold a part of the object, however thin."""
    cells = cells_over(bounds, resolution)
    centres = lattice(bounds, cells, centres=True).view(-1, 3)
    radius = math.hypot(*((b - a) / n for a, b, n in zip(*bounds, cells, strict=True))) / 2
    alive, views, doubts = torch.arange(len(centres)), torch.zeros(len(centres)), torch.zeros(len(centres))
    for camera, silhouette in zip(cameras, silhouettes, strict=True):
        pixels, depths = camera.project(centres)
        reach = radius * camera.intrinsics[:2].max() / (depths - radius).clamp_min(1e-3 * radius)
        x, y = pixels.unbind(-1)
        seen = (depths > 0) & (x >= 0) & (y >= 0) & (x <= camera.width) & (y <= camera.height)
        views += seen
        if not silhouette.cropped:
            doubts += ~seen
        keep = ~seen | (silhouette.at(pixels) <= reach + 1.5 * silhouette.block)
        if keep.sum() < 0.9 * len(keep):
            alive, centres, views, doubts = alive[keep], centres[keep], views[keep], doubts[keep]
        else:
            views.masked_fill_(~keep, -math.inf)
    inside = torch.zeros(math.prod(cells), dtype=torch.bool)
    inside[alive[(views >= max(2, _MIN_SEEN * len(cameras))) & (doubts <= _MAX_DOUBTS * len(cameras))]] = True
    if not inside.any():
        raise ValueError(
            "the cameras see nothing in common: no point lies inside the object's silhouette in every photo. "
            "Poses must go from camera to world, with the camera looking down -z and +y up"
        )
    return Hull(bounds, inside.view(cells))


def tight_bounds(hull: Hull) -> Bounds:
    filled = hull.inside.nonzero()
    low, high = torch.tensor(hull.bounds, dtype=torch.float64)
    cell = (high - low) / torch.tensor(hull.inside.shape)
    return as_bounds((low + (filled.amin(0) - 0.5) * cell, low + (filled.amax(0) + 1.5) * cell))


def find_hull(cameras: Sequence[Camera], silhouettes: Sequence[Silhouette]) -> Hull:
    """Carve a box around the cameras' common focus, and again inside what is left, until it stops shrinking."""
    positions = torch.stack([camera.position for camera in cameras]).double()
    axes = F.normalize(torch.stack([camera.to_world[:3, 2] for camera in cameras]).double(), dim=-1)
    focus = crossing(cameras)[0]
    reach = float((positions - focus).norm(dim=-1).median())
    if reach == 0 or (((focus - positions) * axes).sum(-1) > 0).float().mean() > 0.5:
        raise ValueError(
            "the cameras see nothing in common: they face away from each other. "
            "Poses must go from camera to world, with the camera looking down -z and +y up"
        )

    bounds = as_bounds((focus - reach, focus + reach))
    for _ in range(8):
        before, bounds = bounds, tight_bounds(_carve(cameras, silhouettes, bounds, _SEARCH_CELLS))
        if extent(bounds) > 0.85 * extent(before):
            break
    bounds = tight_bounds(_carve(cameras, silhouettes, bounds, _HULL_CELLS))
    return _carve(cameras, silhouettes, bounds, _HULL_CELLS)
