"""Cameras. They look down -z with +y up, and the first pixel's centre is at (0.5, 0.5)."""

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from wrender.model.lens import Lens, Lenses
from wrender.model.values import as_like, moved
from wrender.ops._checks import check

Vector = Sequence[float] | Tensor
MAX_SIDE = 2**15  # Pixels


class Rays(NamedTuple):
    """Rays of any leading shape. `render` takes them in place of a camera."""

    origins: Tensor  # (..., 3)
    directions: Tensor  # (..., 3), of unit length

    def span(self, bounds: Sequence[Sequence[float]]) -> tuple[Tensor, Tensor]:
        """The distances (...) at which the rays' lines enter and leave a box. If one misses, it leaves first."""
        speed = self.directions.where(self.directions != 0, 1e-20)
        low, high = ((corner - self.origins) / speed for corner in self.origins.new_tensor(bounds))
        return low.minimum(high).amax(-1), low.maximum(high).amin(-1)


def normalised(intrinsics: Tensor, pixels: Tensor) -> tuple[Tensor, ...]:
    """The x and y of (..., 2) image positions, in focal lengths from the principal point."""
    return ((pixels - intrinsics[..., 2:]) / intrinsics[..., :2]).unbind(-1)


def towards(to_world: Tensor, intrinsics: Tensor, pixels: Tensor, lenses: Lenses | None = None) -> Tensor:
    """The directions of (..., 2) image positions, for poses (..., 4, 4) and intrinsics (..., 4).

    They are one unit deep or, through a fisheye, one unit long.
    """
    x, y = normalised(intrinsics, pixels)
    right, up, back, _ = to_world[..., :3, :].unbind(-1)
    if lenses is not None:
        x, y, z = lenses.directions(x, y)
        back = z[..., None] * back
    return x[..., None] * right - y[..., None] * up - back


def rays_through(to_world: Tensor, intrinsics: Tensor, pixels: Tensor, lenses: Lenses | None = None) -> Rays:
    """Rays through image positions. The arguments are those of `towards`, and broadcast."""
    directions = F.normalize(towards(to_world, intrinsics, pixels, lenses), dim=-1)
    return Rays(to_world[..., :3, 3].expand_as(directions), directions)


@dataclass(frozen=True, eq=False)
class Camera:
    """A pinhole camera, with or without a lens that distorts its picture.

    Attributes:
        to_world: The pose, from camera to world, shape (4, 4).
        intrinsics: The focal lengths along x and y, then the principal point, all in pixels; shape (4,).
        width, height: Of the picture, in pixels.
        time: When the picture is taken. Only a temporal NeRF changes with it.
        lens: Its distortion, if any.
    """

    to_world: Tensor
    intrinsics: Tensor
    width: int
    height: int
    time: float = 0.0
    lens: Lens | None = None

    def __post_init__(self) -> None:
        check("to_world", self.to_world, (4, 4))
        check("intrinsics", self.intrinsics, (4,), like=self.to_world)
        if not (1 <= self.width <= MAX_SIDE and 1 <= self.height <= MAX_SIDE):
            raise ValueError(f"width and height must be from 1 to {MAX_SIDE}, but are {self.width} and {self.height}")
        if not (self.to_world.isfinite().all() and self.intrinsics.isfinite().all()):
            raise ValueError("the camera's pose or intrinsics hold a NaN or an infinity")
        if not (self.intrinsics[:2] > 0).all():
            raise ValueError(f"focal lengths must be positive, but are {self.intrinsics[:2].tolist()}")
        if not isinstance(self.time, int | float) or not math.isfinite(self.time):
            raise ValueError(f"time must be a finite number, but is {self.time!r}")
        if not isinstance(self.lens, Lens | None):
            raise TypeError(f"lens must be a Lens or None, not {type(self.lens).__name__}")

    @staticmethod
    def from_fov(to_world: Tensor, fov_deg: float, width: int, height: int) -> "Camera":
        """A camera with square pixels, a central principal point and this horizontal field of view."""
        if not 0 < fov_deg < 180:
            raise ValueError(f"the field of view must lie between 0 and 180 degrees, but is {fov_deg}")
        focal = width / (2 * torch.tan(torch.deg2rad(as_like(fov_deg, to_world)) / 2))
        intrinsics = torch.cat([focal.expand(2), to_world.new_tensor([width / 2, height / 2])])
        return Camera(to_world, intrinsics, width, height)

    @staticmethod
    def look_at(
        eye: Vector, target: Vector, up: Vector = (0, 0, 1), fov_deg: float = 40, width: int = 256, height: int = 256
    ) -> "Camera":
        """A camera at `eye` that faces `target`. The field of view is horizontal."""
        like = eye if isinstance(eye, Tensor) and eye.is_floating_point() else torch.empty(0)
        eye, target, up = (as_like(x, like) for x in (eye, target, up))
        for name, vector in ("eye", eye), ("target", target), ("up", up):
            check(name, vector, (3,))
        back = F.normalize(eye - target, dim=0)
        right = torch.linalg.cross(F.normalize(up, dim=0), back)
        if right.norm() < 1e-6:
            raise ValueError("eye must differ from target, and up must not lie along the line between them")
        right = F.normalize(right, dim=0)
        pose = torch.stack([right, torch.linalg.cross(back, right), back, eye], dim=1)
        return Camera.from_fov(torch.cat([pose, pose.new_tensor([[0, 0, 0, 1]])]), fov_deg, width, height)

    @property
    def position(self) -> Tensor:
        return self.to_world[:3, 3]

    @property
    def lens_terms(self) -> Lenses | None:
        """The lens as `towards` takes it."""
        return None if self.lens is None else Lenses.of([self.lens], self.to_world).take(0)

    def to(self, device: torch.device | str, dtype: torch.dtype | None = None) -> "Camera":
        like = self.to_world.new_empty(0, device=device, dtype=dtype)
        if (like.device, like.dtype) == (self.to_world.device, self.to_world.dtype):
            return self
        check("to_world", like, (...,))
        other = copy(self)  # Checking its values again would wait for a GPU.
        vars(other).update(to_world=moved(self.to_world, like), intrinsics=moved(self.intrinsics, like))
        return other

    def resized(self, width: int, height: int) -> "Camera":
        """The same view with another number of pixels."""
        scale = self.intrinsics.new_tensor([width / self.width, height / self.height] * 2)
        return replace(self, intrinsics=self.intrinsics * scale, width=width, height=height)

    def at(self, time: float) -> "Camera":
        """The same view at another time."""
        return replace(self, time=float(time))

    def corners(self, numbers: Tensor) -> Tensor:
        """The top left corners (..., 2) of pixels that are numbered row by row."""
        return torch.stack([numbers % self.width, numbers // self.width], dim=-1).to(self.to_world)

    def rays(self, pixels: Tensor | None = None) -> Rays:
        """Rays through (..., 2) image positions; by default through every pixel's centre, shape (H, W, 3)."""
        if pixels is None:
            numbers = torch.arange(self.height * self.width, device=self.to_world.device)
            pixels = self.corners(numbers.view(self.height, self.width)) + 0.5
        return rays_through(self.to_world, self.intrinsics, pixels, self.lens_terms)

    def project(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        """Image positions (..., 2) of world points, and their depths (...), which are negative behind the camera."""
        return self.project_directions(positions - self.position)

    def project_directions(self, offsets: Tensor) -> tuple[Tensor, Tensor]:
        """`project`, for points that are given by their (..., 3) offsets from the camera."""
        x, y, z = (offsets @ torch.linalg.inv(self.to_world[:3, :3]).T).unbind(-1)
        lens = self.lens_terms
        seen = torch.stack([x, -y], dim=-1) / -z[..., None] if lens is None else lens.seen(x, -y, -z)
        return seen * self.intrinsics[:2] + self.intrinsics[2:], -z


def orbit(
    target: Vector, distance: float, frames: int, *, elevation_deg: float = 30, fov_deg: float = 40, size: int = 400
) -> list[Camera]:
    """Cameras evenly spaced on a circle about the vertical through `target`, starting on its -y side."""
    centre = torch.as_tensor(target, dtype=torch.float32)
    rise, radius = math.sin(math.radians(elevation_deg)), math.cos(math.radians(elevation_deg))
    angles = [math.tau * frame / frames for frame in range(frames)]
    eyes = [centre + distance * centre.new_tensor([radius * math.sin(a), -radius * math.cos(a), rise]) for a in angles]
    return [Camera.look_at(eye, centre, fov_deg=fov_deg, width=size, height=size) for eye in eyes]
