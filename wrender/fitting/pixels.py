"""The pixels that a fit trains on."""

import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from wrender.datasets.dataset import Dataset
from wrender.fitting.hull import Hull, Silhouette, find_hull
from wrender.io.color import to_linear, to_srgb, unpremultiply
from wrender.model.camera import Camera, Rays, rays_through
from wrender.model.grids import cells_over, extent
from wrender.ops._checks import check

_MARGIN = 0.03  # Of the object's size in a photo. Rays further out than this miss the hull.
OPAQUE = 0.99  # Alpha
_FINEST = 1024  # Cells along a grid's longest side
_TILE = 8  # Pixels are kept, and their errors tracked, in squares of this side.


class Batch(NamedTuple):
    tiles: Tensor  # (B,)
    views: Tensor  # (B,)
    corners: Tensor  # (B, 2), the pixels' top left corners
    srgb: Tensor  # (B, 3), straight
    alpha: Tensor  # (B,)


def _near_object(silhouette: Silhouette, camera: Camera) -> Tensor:
    """The columns and rows of the pixels in tiles near the object, shape (tiles × _TILE², 2)."""
    size = torch.tensor([camera.width, camera.height])
    starts = torch.cartesian_prod(*(torch.arange(0, n, _TILE) for n in size.tolist()))
    near = silhouette.at(starts + _TILE // 2) <= _MARGIN * silhouette.size + 1.5 * silhouette.block + _TILE / 2
    inside = torch.cartesian_prod(torch.arange(_TILE), torch.arange(_TILE))
    return torch.minimum(starts[near, None] + inside, size - 1).view(-1, 2)


def checked_photo(data: Dataset, view: int) -> Tensor:
    """One photo, in float32 on the CPU."""
    camera, image = data.cameras[view], data.images[view]
    check(data.name(view), image, (camera.height, camera.width, 4))
    image = image.detach().to("cpu", torch.float32)
    if not image.sum().isfinite():
        raise ValueError(f"{data.name(view)}: the image holds a NaN or an infinity")
    return image


def as_stored(pixels: Tensor) -> Tensor:
    """(N, 4) pixels as sRGB values with straight alpha, in half precision."""
    rgb, alpha = pixels.split(3, dim=1)
    return torch.cat([to_srgb(unpremultiply(rgb, alpha[:, 0]).clamp_min(0)), alpha], dim=1).half()


class TrainingPixels:
    """The pixels on and near the object, in 14 bytes each, and the hull that their silhouettes carve."""

    def __init__(self, data: Dataset, device: torch.device) -> None:
        cameras = [camera.to("cpu", torch.float32) for camera in data.cameras]
        silhouettes, places, values = [], [], []
        for view, camera in enumerate(cameras):
            image = checked_photo(data, view)
            silhouettes.append(Silhouette.of(image[..., 3]))
            columns, rows = _near_object(silhouettes[-1], camera).unbind(1)
            places.append(torch.stack([torch.full_like(rows, view), columns, rows], dim=1).short())
            values.append(as_stored(image.reshape(-1, 4).index_select(0, rows * camera.width + columns)))

        self.hull = _carve_hull(data, cameras, silhouettes)
        self._places, self._values = torch.cat(places).to(device), torch.cat(values).to(device)
        self._poses = torch.stack([camera.to_world.detach() for camera in cameras]).to(device)
        self._intrinsics = torch.stack([camera.intrinsics.detach() for camera in cameras]).to(device)
        centre = torch.tensor(self.hull.bounds, device=device).mean(0)
        distance = float((self._poses[:, :3, 3] - centre).norm(dim=-1).median())
        self.footprint = distance / float(self._intrinsics[:, :2].median())  # A pixel's width at the object
        crc = zlib.crc32(self._poses.cpu().numpy().data)
        self.fingerprint = f"{len(self._places)} pixels, poses {crc:08x}"  # Tells a resumed fit that its data changed

    def grid(self, coarsest: int, finest_cell: float, levels: int, max_rows: int, width: int) -> dict[str, Any]:
        """Arguments for a `HashGrid` over the hull whose finest cells are `finest_cell` pixels wide."""
        bounds = self.hull.bounds
        finest = min(max(extent(bounds) / (finest_cell * self.footprint), 2 * coarsest), _FINEST)
        resolutions = [cells_over(bounds, resolution) for resolution in np.geomspace(coarsest, finest, levels)]
        return {"bounds": bounds, "resolutions": resolutions, "max_rows": max_rows, "width": width}

    def opaque_share(self) -> Tensor:
        """Of each tile's pixels."""
        return (self._values[:, 3] >= OPAQUE).view(-1, _TILE**2).sum(1) / _TILE**2

    def mean_color(self) -> Tensor:
        """Of the object, linear; from at most a million pixels."""
        srgb, alpha = self._values[:: len(self._values) // 2**20 | 1].float().split(3, dim=1)
        return (to_linear(srgb) * alpha).sum(0) / alpha.sum().clamp_min(1e-6)

    def pick(self, tiles: Tensor) -> Batch:
        """A random pixel from each of these tiles."""
        chosen = tiles * _TILE**2 + torch.randint_like(tiles, _TILE**2)
        places, values = self._places.index_select(0, chosen), self._values.index_select(0, chosen).float()
        return Batch(tiles, places[:, 0].long(), places[:, 1:].float(), values[:, :3], values[:, 3])

    def rays(self, batch: Batch, offsets: Tensor | float = 0.5) -> Rays:
        """Rays through the batch's pixels, at (..., B, 2) offsets from their corners."""
        poses, intrinsics = self._poses.index_select(0, batch.views), self._intrinsics.index_select(0, batch.views)
        return rays_through(poses, intrinsics, batch.corners + offsets)


def _carve_hull(data: Dataset, cameras: Sequence[Camera], silhouettes: Sequence[Silhouette]) -> Hull:
    blank = [view for view, silhouette in enumerate(silhouettes) if silhouette.size == 0]
    if len(blank) == len(data):
        raise ValueError(f"the cameras see nothing: {data.name(0)} and all other photos are fully transparent")
    if not any(silhouette.gaps.any() for silhouette in silhouettes):
        raise ValueError(f"{data.name(0)} and all other photos are opaque, but alpha must be the object's silhouette")
    filled = [view for view, silhouette in enumerate(silhouettes) if silhouette.size > 0]
    try:
        hull = find_hull([cameras[view] for view in filled], [silhouettes[view] for view in filled])
    except ValueError as error:
        raise ValueError(f"{data.name(0)} and the other photos: {error}") from None
    for view in blank:
        (x, y), depth = cameras[view].project(torch.tensor(hull.bounds).mean(0))
        if depth > 0 and 0 < x < cameras[view].width and 0 < y < cameras[view].height:
            raise ValueError(f"{data.name(view)}: is fully transparent, although its camera faces the object")
    return hull
