"""The pixels that a fit trains on."""

import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from wrender.datasets.dataset import Dataset
from wrender.datasets.photos import Photo
from wrender.fitting.camera_table import CameraTable
from wrender.fitting.hull import Hull, Silhouette, find_hull
from wrender.fitting.streaming import PhotoStream, thinned
from wrender.io.color import to_linear, to_srgb, unpremultiply
from wrender.model.camera import Camera, Rays, rays_through
from wrender.model.grids import cells_over, extent
from wrender.ops.density import Bounds

_MARGIN = 0.03  # Of the object's size in a photo. Rays further out than this miss the hull.
OPAQUE = 0.99  # Alpha
_FINEST = 1024  # Cells along a grid's longest side
_TILE = 8  # Pixels are kept, and their errors tracked, in squares of this side.
_KEPT_BYTES = 10  # For a pixel, with its share of what the sampler holds for its tile
_CHUNK = 2**16  # Pixels decoded at a time


class Batch(NamedTuple):
    tiles: Tensor  # (B,)
    views: Tensor  # (B,)
    corners: Tensor  # (B, 2), the pixels' top left corners
    srgb: Tensor  # (B, 3), straight
    alpha: Tensor  # (B,)


def _tiles_to_keep(camera: Camera, silhouette: Silhouette | None, valid: Tensor | None) -> Tensor:
    """The top left corners (tiles, 2) of the tiles that are near the `silhouette` and have a `valid` pixel."""
    starts = torch.cartesian_prod(torch.arange(0, camera.width, _TILE), torch.arange(0, camera.height, _TILE))
    keep = torch.ones(len(starts), dtype=torch.bool)
    if silhouette is not None:
        keep &= silhouette.at(starts + _TILE // 2) <= _MARGIN * silhouette.size + 1.5 * silhouette.block + _TILE / 2
    if valid is not None:
        keep &= F.max_pool2d(valid[None].float(), _TILE, ceil_mode=True)[0].T.flatten() > 0
    return starts[keep]


def _pixels_in(starts: Tensor, camera: Camera, valid: Tensor | None) -> Tensor:
    """Columns and rows, (tiles, _TILE², 2). A pixel that is ignored or off the photo yields to another of its tile."""
    inside = torch.cartesian_prod(torch.arange(_TILE), torch.arange(_TILE))
    pixels = torch.minimum(starts[:, None] + inside, torch.tensor([camera.width - 1, camera.height - 1]))
    if valid is not None:
        usable = valid[pixels[..., 1], pixels[..., 0]]
        partial = ~usable.all(1)
        order, counts = (~usable[partial]).argsort(dim=1, stable=True), usable[partial].sum(1, keepdim=True)
        pixels[partial] = pixels[partial].take_along_dim(order.gather(1, torch.arange(_TILE**2) % counts)[..., None], 1)
    return pixels


def stored_pixels(photo: Photo, columns: Tensor, rows: Tensor) -> Tensor:
    """A photo's values at N places, as sRGB with straight alpha in half precision, shape (N, 4)."""
    values = torch.empty(len(rows), 4, dtype=torch.float16)
    for out, x, y in zip(*(whole.split(_CHUNK) for whole in (values, columns, rows)), strict=True):
        rgb, alpha = photo.at(y.numpy()[None], x.numpy()[None])[0].split(3, dim=1)
        out[:, :3], out[:, 3:] = to_srgb(unpremultiply(rgb, alpha[:, 0]).clamp_min(0)), alpha
    return values


def grid_over(bounds: Bounds, coarsest: int, cell: float, levels: int, max_rows: int, width: int) -> dict[str, Any]:
    """Arguments for a `HashGrid` whose finest cells have about this length."""
    finest = min(max(extent(bounds) / cell, 2 * coarsest), _FINEST)
    resolutions = [cells_over(bounds, resolution) for resolution in np.geomspace(coarsest, finest, levels)]
    return {"bounds": bounds, "resolutions": resolutions, "max_rows": max_rows, "width": width}


def stream_of(data: Dataset) -> PhotoStream:
    """It refuses photos that the memory cannot hold."""
    return PhotoStream(data, _KEPT_BYTES, _TILE)


class TrainingPixels:
    """The pixels on and near the object, in 9 bytes each, and the hull that their silhouettes carve.

    Ignored pixels are left out, and carve nothing. Beyond `MAX_KEPT` pixels, each photo keeps a random share of its
    tiles, which is the same in every run.

    Args:
        hull: Use this, and carve none. The photos then need no silhouettes.
        everywhere: Keep tiles from all over the photos, however far from the object.
    """

    def __init__(self, data: Dataset, device: torch.device, hull: Hull | None = None, everywhere: bool = False) -> None:
        cameras = [camera.to("cpu", torch.float32) for camera in data.cameras]
        stream = stream_of(data)
        self.uneven_exposure = data.uneven_exposure
        self.lights = torch.tensor(data.lights or [0] * len(data), device=device)  # Each photo's

        def read(view: int) -> tuple[Silhouette, Tensor, Tensor, Tensor]:
            camera, photo, valid = cameras[view], data.photo(view), data.mask(view)
            alpha = photo.alpha()
            silhouette = Silhouette.whole(camera) if alpha is None else Silhouette.of(alpha, valid)
            starts = _tiles_to_keep(camera, None if everywhere else silhouette, valid)
            starts = starts[thinned(len(starts), stream.most[view], seed=view)]
            pixels = _pixels_in(starts, camera, valid)
            x, y = (pixels - starts[:, None]).view(-1, 2).byte().unbind(1)
            values = stored_pixels(photo, *pixels.view(-1, 2).unbind(1))
            return silhouette, F.pad(starts, (1, 0), value=view), x * _TILE + y, values

        # Filled in place, since joining parts would hold them twice. What stays unused takes no memory.
        tiles = torch.empty(sum(stream.most), 3, dtype=torch.int32)  # The view, and the top left corner
        places = torch.empty(len(tiles) * _TILE**2, dtype=torch.uint8)  # Within the tile, column by column
        values, silhouettes, count = torch.empty(len(places), 4, dtype=torch.float16), [], 0
        for silhouette, *parts in stream.map(read):
            silhouettes.append(silhouette)
            start, count = count, count + len(parts[0])
            span = slice(start * _TILE**2, count * _TILE**2)
            tiles[start:count], places[span], values[span] = parts

        self.hull = _carve_hull(data, cameras, silhouettes) if hull is None else hull
        if count == 0:
            raise ValueError(f"{data.name(0)} and the other photos: their masks leave no pixel to train on")
        self._tiles, self.cameras = tiles[:count].to(device), CameraTable(cameras, device)
        self._places, self._values = places[: count * _TILE**2].to(device), values[: count * _TILE**2].to(device)
        centre = torch.tensor(self.hull.bounds, device=device).mean(0)
        distance = float((self.cameras.poses[:, :3, 3] - centre).norm(dim=-1).median())
        self.footprint = distance / float(self.cameras.intrinsics[:, :2].median())  # A pixel's width at the object
        crc = zlib.crc32(self.cameras.poses.cpu().numpy().data)
        self.fingerprint = f"{len(self._places)} pixels, poses {crc:08x}"  # Tells a resumed fit that its data changed

    def grid(self, coarsest: int, finest_cell: float, levels: int, max_rows: int, width: int) -> dict[str, Any]:
        """Arguments for a `HashGrid` over the hull whose finest cells are `finest_cell` pixels wide."""
        return grid_over(self.hull.bounds, coarsest, finest_cell * self.footprint, levels, max_rows, width)

    def tile_views(self) -> Tensor:
        return self._tiles[:, 0].long()

    def opaque_share(self) -> Tensor:
        """Of each tile's pixels."""
        alphas = self._values[:, 3].view(-1, _TILE**2).split(_CHUNK)  # A sum makes an int64 of each.
        return torch.cat([(alpha >= OPAQUE).sum(1) for alpha in alphas]) / _TILE**2

    def mean_color(self) -> Tensor:
        """Of the object, linear; from at most a million pixels."""
        srgb, alpha = self._values[:: len(self._values) // 2**20 | 1].float().split(3, dim=1)
        return (to_linear(srgb) * alpha).sum(0) / alpha.sum().clamp_min(1e-6)

    def pick(self, tiles: Tensor) -> Batch:
        """A random pixel from each of these tiles."""
        chosen = tiles * _TILE**2 + torch.randint_like(tiles, _TILE**2)
        places, values = self._places.index_select(0, chosen), self._values.index_select(0, chosen).float()
        views, starts = self._tiles.index_select(0, tiles).tensor_split([1], dim=1)
        corners = starts + torch.stack([places // _TILE, places % _TILE], dim=1)
        return Batch(tiles, views[:, 0].long(), corners.float(), values[:, :3], values[:, 3])

    def rays(self, batch: Batch, offsets: Tensor | float = 0.5) -> Rays:
        """Rays through the batch's pixels, at (..., B, 2) offsets from their corners."""
        return rays_through(*self.cameras.aim(batch.views, batch.corners + offsets))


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
