"""The pixels that a fit trains on."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from wrender.fitting.hull import Silhouette, find_hull
from wrender.io.datasets import Dataset
from wrender.model.camera import Rays, rays_through
from wrender.model.color import to_srgb, unpremultiply
from wrender.ops._checks import check

_MARGIN = 0.03  # Of the object's size in a photo. Rays further out than this miss the hull.


class Batch(NamedTuple):
    views: Tensor  # (B,)
    corners: Tensor  # (B, 2), the pixels' top left corners
    srgb: Tensor  # (B, 3), straight
    alpha: Tensor  # (B,)


class TrainingPixels:
    """The pixels on and near the object, in 14 bytes each, and the hull that their silhouettes carve."""

    def __init__(self, data: Dataset, device: torch.device) -> None:
        cameras = [camera.to("cpu", torch.float32) for camera in data.cameras]
        silhouettes, places, values = [], [], []
        for view, camera in enumerate(cameras):
            image = data.images[view]
            check(data.name(view), image, (camera.height, camera.width, 4))
            image = image.detach().to("cpu", torch.float32)
            if not image.sum().isfinite():
                raise ValueError(f"{data.name(view)}: the image holds a NaN or an infinity")
            silhouette = Silhouette.of(image[..., 3])
            near = silhouette.gaps <= _MARGIN * silhouette.size + 1.5 * silhouette.block
            near = near.repeat_interleave(silhouette.block, 0).repeat_interleave(silhouette.block, 1)
            rows, columns = near[: camera.height, : camera.width].nonzero().unbind(1)
            rgb, alpha = image.reshape(-1, 4).index_select(0, rows * camera.width + columns).split(3, dim=1)
            silhouettes.append(silhouette)
            places.append(torch.stack([torch.full_like(rows, view), columns, rows], dim=1).short())
            values.append(torch.cat([to_srgb(unpremultiply(rgb, alpha[:, 0]).clamp_min(0)), alpha], dim=1).half())
        _refuse_blank_photos(data, silhouettes)

        self.hull = find_hull(cameras, silhouettes)
        self._places, self._values = torch.cat(places).to(device), torch.cat(values).to(device)
        self._poses = torch.stack([camera.to_world.detach() for camera in cameras]).to(device)
        self._intrinsics = torch.stack([camera.intrinsics.detach() for camera in cameras]).to(device)
        centre = torch.tensor(self.hull.bounds, device=device).mean(0)
        self.distance = float((self._poses[:, :3, 3] - centre).norm(dim=-1).median())
        self.footprint = self.distance / float(self._intrinsics[:, :2].median())  # A pixel's width at the object
        self.device = device

    def draw(self, count: int) -> Batch:
        """Random pixels, in the order they are stored in."""
        chosen = torch.randint(len(self._places), (count,), device=self.device).sort().values
        places, values = self._places.index_select(0, chosen), self._values.index_select(0, chosen).float()
        return Batch(places[:, 0].long(), places[:, 1:].float(), values[:, :3], values[:, 3])

    def rays(self, batch: Batch, offsets: Tensor | float = 0.5) -> Rays:
        """Rays through the batch's pixels, at (..., B, 2) offsets from their corners."""
        poses, intrinsics = self._poses.index_select(0, batch.views), self._intrinsics.index_select(0, batch.views)
        return rays_through(poses, intrinsics, batch.corners + offsets)


def _refuse_blank_photos(data: Dataset, silhouettes: Sequence[Silhouette]) -> None:
    if all(silhouette.size == 0 for silhouette in silhouettes):
        raise ValueError(f"the cameras see nothing: {data.name(0)} and all other photos are fully transparent")
