"""Cut the object out of photos with a background, by where their rays end in a fit of the whole capture."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from scipy.ndimage import grey_closing
from torch import Tensor

from wrender import ops
from wrender.datasets.dataset import Dataset
from wrender.fitting.framing import look_up, shrunk
from wrender.fitting.hull import Hull, tight_bounds
from wrender.fitting.pixels import TrainingPixels
from wrender.model.camera import Camera, Rays
from wrender.model.grids import cells_over, extent, lattice
from wrender.ops.density import Bounds, as_bounds

_RAYS, _LEAST_SIDE = 2**21, 96  # Of all depth maps together; and pixels along each one's longer side
_CARVING_VIEWS, _SEARCH_CELLS, _HULL_CELLS = 64, 32, 80
_STOPPED = 0.35  # A ray ends where it has lost this share of its light, so that fur counts as a surface.
_BORDER = 3  # Empty cells around the hull, which close the surface where the box cuts it
_MARGIN = 1.5  # Cells that the hull keeps in front of where rays end
_MIN_SEEN = 1 / 3  # The share of the photos that must face a hidden cell


class _Derived(Sequence[Tensor]):
    """A picture for each view, made when it is asked for."""

    def __init__(self, count: int, make: Callable[[int], Tensor]) -> None:
        self.views, self.make = range(count), make

    def __len__(self) -> int:
        return len(self.views)

    def __getitem__(self, index: Any) -> Any:
        return list(map(self.make, self.views[index])) if isinstance(index, slice) else self.make(self.views[index])


def _widened(picture: Tensor) -> Tensor:
    """The largest of each pixel and its eight neighbours."""
    return F.max_pool2d(picture[None].float(), 3, stride=1, padding=1)[0].to(picture.dtype)


def _classify(rays: Rays, depths: Tensor, box: Bounds) -> Tensor:
    """Shape (2, H, W): which rays end in the box, and of which that is sure. Those that end before it say nothing."""
    near, far = rays.span(box)
    inside, hidden = (near <= depths) & (depths <= far), (depths < near) & (near < far)
    return torch.stack([inside, ~(hidden | (_widened(inside) & _widened(~inside)))])


def _carve(views: Sequence[tuple[Camera, Tensor]], bounds: Bounds, resolution: int) -> Hull:
    """Keep the cells that rays ended near or never reached. Depths may be wrong, so the photos vote."""
    cells, margin = cells_over(bounds, resolution), _MARGIN * extent(bounds) / resolution
    centres = lattice(bounds, cells, centres=True)
    facing, passed, ended = torch.zeros(3, *cells)
    for camera, depths in views:
        depth, seen = look_up(camera, -_widened(-depths), centres)
        ahead = depth - (centres - camera.position).norm(dim=-1)
        facing += seen
        passed += seen & (ahead > margin)
        ended += seen & (ahead.abs() <= margin)
    inside = (passed <= (ended / 2).clamp_min(0.04 * facing)) & ((facing >= _MIN_SEEN * len(views)) | (ended >= 2))
    if not (inside & (ended > 0)).any():
        raise ValueError(f"the photos show nothing in the box {bounds}; give another box, or fit for longer")
    return Hull(bounds, inside)


def _closed(hull: Hull) -> Hull:
    """With its pits filled, and a border."""
    inside, corners = F.pad(hull.inside, (_BORDER,) * 6).numpy(), torch.tensor(hull.bounds, dtype=torch.float64)
    border = _BORDER * corners.diff(dim=0) / torch.tensor(hull.inside.shape) * torch.tensor([[-1], [1]])
    return Hull(as_bounds(corners + border), torch.from_numpy(grey_closing(inside, 2 * _BORDER - 1)), cut=True)


@torch.no_grad()
def cut_out(data: Dataset, field: ops.DensityField, box: Bounds) -> TrainingPixels:
    """The pixels of what lies in the box, as if the photos had its silhouettes. It draws no random numbers."""
    device, views, masks = field.table.device, [], []
    for view, whole in enumerate(data.cameras):
        aspect = max(whole.width, whole.height) / min(whole.width, whole.height)
        camera = shrunk(whole.to("cpu", torch.float32), max(math.sqrt(_RAYS / len(data) * aspect), _LEAST_SIDE))
        rays = camera.to(device).rays()
        depths = ops.free_flight(field, *rays, field.table.new_tensor(_STOPPED))
        masks.append(_classify(rays, depths, box).cpu())
        if view % math.ceil(len(data) / _CARVING_VIEWS) == 0:
            views.append((camera, depths.cpu()))
    low, high = torch.tensor(tight_bounds(_carve(views, box, _SEARCH_CELLS))).clamp(*torch.tensor(box)).tolist()
    hull = _closed(_carve(views, (tuple(low), tuple(high)), _HULL_CELLS))

    def enlarged(view: int, layer: int) -> Tensor:
        size = data.cameras[view].height, data.cameras[view].width
        return F.interpolate(masks[view][layer].byte()[None, None], size, mode="nearest-exact")[0, 0].bool()

    def valid(view: int) -> Tensor:
        return enlarged(view, 1) if (given := data.mask(view)) is None else enlarged(view, 1) & given

    images = _Derived(len(data), lambda view: data.images[view].cpu() * enlarged(view, 0)[..., None])
    return TrainingPixels(replace(data, images=images, valid=_Derived(len(data), valid)), device, hull)
