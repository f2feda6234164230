"""What every layout is read into, before any photo is opened."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from wrender.model.camera import Camera
from wrender.model.lens import Lens


class Focal(NamedTuple):
    """A focal length: in pixels or, where the layout gives an angle of view, in the picture's sides."""

    length: float
    relative: bool = False

    @staticmethod
    def of_angle(radians: float) -> "Focal":
        if not 0 < radians < math.pi:
            raise ValueError(f"the camera angle must be in radians, between 0 and π, but is {radians}")
        return Focal(0.5 / math.tan(radians / 2), relative=True)


class Calibration(NamedTuple):
    """A camera's inside, along x and y. What a layout leaves out follows from the rest, or from the photo."""

    focal: tuple[Focal | None, Focal | None]
    centre: tuple[float | None, float | None] = (None, None)
    size: tuple[int, int] | None = None
    lens: Lens | None = None

    def camera(self, to_world: Tensor, photo_size: tuple[int, int], time: float) -> Camera:
        size = self.size or photo_size
        focal = [f.length * (side if f.relative else 1) for f, side in zip(self.focal, size, strict=True) if f]
        centre = [side / 2 if c is None else c for c, side in zip(self.centre, size, strict=True)]
        return Camera(to_world, to_world.new_tensor([focal[0], focal[-1], *centre]), *size, time, self.lens)


class Frame(NamedTuple):
    """A listed photo. Its masks mean what they do in `PhotoFile`."""

    path: Path
    to_world: Tensor
    calibration: Calibration
    time: float = 0.0
    light: int = 0
    silhouette: Path | None = None
    keep: Path | None = None
    drop: Path | None = None


class Capture(NamedTuple):
    layout: str
    root: Path  # The folder that its paths start from
    frames: Sequence[Frame]
    is_split: bool  # Whether the frames are one split, and not the whole capture
    points: Tensor | None = None
    light_names: Sequence[str] = ()
    notes: Sequence[str] = ()
    upright: bool = False  # Whether the poses are known to be for photos that are turned as their EXIF tags say
    search_seconds: float = 0.0  # Spent on finding the poses
