"""What the cameras tell about a capture: which way is up, where they look, and the box around that."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from wrender.datasets.dataset import Dataset, reduce
from wrender.io.color import to_srgb
from wrender.model.camera import Camera
from wrender.ops.density import Bounds, as_bounds

_UPRIGHT_DEG = 20  # An estimate this near to +z says that the world was levelled.
_CONVERGING = math.sin(math.radians(6)) ** 2  # The least spread of the cameras' axes at which their crossing counts
_WIDEST = 0.55  # Half of the default box, in camera distances. Its corners then stay short of the cameras.
_SWEPT_VIEWS, _SWEPT_SIDE, _SWEPT_DEPTHS = 12, 96, 64
_NEAREST, _FARTHEST = 0.5, 60  # Of the swept depths, in spreads of the cameras


def _poses(cameras: Sequence[Camera]) -> Tensor:
    return torch.stack([camera.to_world.detach().to("cpu", torch.float64) for camera in cameras])


def estimate_up(cameras: Sequence[Camera]) -> tuple[float, ...]:
    """People hold a camera's rows level. Where that leaves the up axis open, the cameras' own mean up decides."""
    right, up, _ = F.normalize(_poses(cameras)[:, :3, :3], dim=1).unbind(-1)
    found = torch.linalg.solve(right.T @ right / len(right) + 0.02 * torch.eye(3), up.mean(0))
    if not up.mean(0).norm() > 0.1 or (found := found / found.norm())[2] > math.cos(math.radians(_UPRIGHT_DEG)):
        return 0.0, 0.0, 1.0
    return tuple(found.tolist())


def crossing(cameras: Sequence[Camera]) -> tuple[Tensor, float]:
    """The point that is nearest to the cameras' axes, and the mean squared sine of their spread."""
    poses = _poses(cameras)
    positions, axes = poses[:, :3, 3], F.normalize(poses[:, :3, 2], dim=-1)
    if not (positions - positions[0]).any():
        raise ValueError("the cameras see nothing in depth: a fit needs photos from at least two positions")
    across = torch.eye(3) - axes[:, :, None] * axes[:, None, :]
    offsets = (across @ (positions - positions.mean(0))[..., None]).sum(0)
    focus = positions.mean(0) + (torch.linalg.pinv(across.sum(0), rtol=1e-6) @ offsets)[:, 0]
    return focus, float(torch.linalg.eigvalsh(across.mean(0))[0])


def look_up(camera: Camera, picture: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
    """The pixels of an (H, W, ...) picture on which (..., 3) points fall, and whether they are in view."""
    pixels, depths = camera.project(points)
    size = pixels.new_tensor([camera.width, camera.height])
    seen = (depths > 0) & ((pixels >= 0) & (pixels < size)).all(-1)
    x, y = torch.where(seen[..., None], pixels, 0).long().unbind(-1)
    return picture[y, x], seen


def shrunk(camera: Camera, side: float) -> Camera:
    """With at most so many pixels along its longer side."""
    zoom = min(1, side / max(camera.width, camera.height))
    return camera.resized(max(1, round(zoom * camera.width)), max(1, round(zoom * camera.height)))


def _swept_focus(data: Dataset, cameras: Sequence[Camera]) -> Tensor:
    """The point, ahead of the most central camera, at whose depth the middle of its photo best matches the others."""
    positions = torch.stack([camera.position for camera in cameras])
    offsets = (positions - positions.mean(0)).norm(dim=1)
    order = (positions - positions[offsets.argmin()]).norm(dim=1).argsort().tolist()
    views = order[:: math.ceil(len(order) / _SWEPT_VIEWS)]
    small = [shrunk(cameras[view], _SWEPT_SIDE) for view in views]
    photos = [to_srgb(reduce(data.images[v].cpu().float(), x)[..., :3]) for v, x in zip(views, small, strict=True)]
    middle = tuple(slice(n // 4, n - n // 4) for n in photos[0].shape[:2])
    origins, directions = (x[middle] for x in small[0].rays())
    depths = offsets.max() * torch.logspace(math.log10(_NEAREST), math.log10(_FARTHEST), _SWEPT_DEPTHS)
    points = origins + directions * depths[:, None, None, None]
    costs, counts = torch.zeros(2, *points.shape[:-1])
    for camera, photo in zip(small[1:], photos[1:], strict=True):
        colors, seen = look_up(camera, photo, points)
        costs += (colors - photos[0][middle]).abs().mean(-1).clamp_max(0.2) * seen
        counts += seen
    # A depth that few photos see must not win by chance.
    costs = F.avg_pool2d((costs + 0.2) / (counts + 1), 5, stride=1, padding=2, count_include_pad=False)
    depth = depths[costs.argmin(0).flatten()].quantile(0.3)  # The subject stands before its background.
    return origins[0, 0] + depth * F.normalize(directions.mean((0, 1)), dim=0)


def check_box(box: Any) -> float | Bounds:
    """A factor on the default box, or two corners."""
    if not isinstance(box, Real):
        try:
            return as_bounds(box)
        except ValueError:
            raise ValueError(f"box must be a factor, or a low and a high corner, but is {box}") from None
    if not 0.01 <= float(box) <= 100:
        raise ValueError(f"box must be a factor from 0.01 to 100, or a low and a high corner, but is {box}")
    return float(box)


class Framing(NamedTuple):
    focus: Tensor  # (3,), where the cameras look
    distance: float  # Their median, from it
    box: Bounds  # Around the object

    @staticmethod
    def of(data: Dataset, box: float | Bounds = 1.0) -> "Framing":
        """The default box is a cube, whose face has the area of a photo at the focus."""
        cameras = [camera.to("cpu", torch.float32) for camera in data.cameras]
        try:
            focus, spread = crossing(cameras)
        except ValueError as error:
            raise ValueError(f"{data.name(0)} and the other photos: {error}") from None
        ahead = sum(bool(camera.project(focus.float())[1] > 0) for camera in cameras) > 0.75 * len(cameras)
        focus = focus.float() if ahead and spread > _CONVERGING else _swept_focus(data, cameras)
        distance = float(torch.stack([(camera.position - focus).norm() for camera in cameras]).median())
        if isinstance(box, float):
            sides = torch.stack([(torch.tensor([x.width, x.height]) / x.intrinsics[:2]).prod().sqrt() for x in cameras])
            half = box * distance * min(float(sides.median()) / 2, _WIDEST)
            box = as_bounds((focus - half, focus + half))
        return Framing(focus, distance, box)
