"""Whatever `render` is given to look through: a camera, a batch of cameras, or bare rays."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from wrender.model.beams import Beams
from wrender.model.camera import Camera, Rays
from wrender.ops._checks import broadcast, check
from wrender.transport.scene import Scene

MAX_PIXELS = 2**26
View = Camera | Sequence[Camera] | Rays | tuple[Tensor, Tensor]


class Viewed(NamedTuple):
    beams: Beams  # In the scene's precision and on its device. An empty view has one, so that `backward` works.
    shape: tuple[int, ...]  # Of the result's leading dimensions
    cameras: list[Camera]  # Empty for bare rays


def _check_size(shape: tuple[int, ...]) -> None:
    if torch.Size(shape).numel() > MAX_PIXELS:
        raise ValueError(f"the number of pixels must be at most {MAX_PIXELS}, but the result would have shape {shape}")


def _of_rays(scene: Scene, origins: Tensor, directions: Tensor) -> Viewed:
    check("origins", origins, (..., 3))
    check("directions", directions, (..., 3))
    shape = tuple(broadcast(origins=origins.shape[:-1], directions=directions.shape[:-1]))
    _check_size(shape)
    like = scene.blank(origins)
    rays = Rays(*(x.to(like).expand(*shape, 3).reshape(-1, 3) for x in (origins, directions)))
    lengths = rays.directions.detach().norm(dim=1)
    if not (rays.origins.isfinite().all() & (lengths.isfinite() & (lengths > 0)).all()):
        raise ValueError("origins and directions must be finite, and no direction may be zero")
    return Viewed(
        Beams.of_rays(rays if len(lengths) else Rays(*(F.pad(x, (0, 0, 0, 1), value=1) for x in rays))), shape, []
    )


def _of_cameras(scene: Scene, cameras: Sequence[Camera], batch: tuple[int, ...]) -> Viewed:
    sizes = sorted({(camera.height, camera.width) for camera in cameras}) or [(0, 0)]
    if len(sizes) > 1:
        raise ValueError(f"the cameras of a batch must have one (height, width), but they have {sizes}")
    _check_size(batch + sizes[0])
    like = scene.blank(cameras[0].to_world if cameras else None)
    cameras = [camera.to(like.device, like.dtype) for camera in cameras]
    each = [Beams.of_camera(camera, index) for index, camera in enumerate(cameras)]
    each = each or [Beams.of_rays(Rays(*like.new_ones(2, 1, 3)))]
    beams = each[0] if len(each) == 1 else Beams(*map(torch.cat, zip(*each, strict=True)))
    return Viewed(beams, batch + sizes[0], cameras)


def look_through(scene: Scene, view: View) -> Viewed:
    if isinstance(view, Camera):
        return _of_cameras(scene, [view], ())
    if isinstance(view, Sequence):
        if all(isinstance(member, Camera) for member in view):
            return _of_cameras(scene, view, (len(view),))  # type: ignore[arg-type]
        if len(view) == 2 and all(isinstance(member, Tensor) for member in view):
            return _of_rays(scene, *view)  # type: ignore[arg-type]
    raise TypeError(f"camera must be a Camera, a list of them, or Rays(origins, directions), not {type(view).__name__}")
