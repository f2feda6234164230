"""Lights."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from wrender import ops
from wrender.io.images import LINEAR_SUFFIXES, read_image
from wrender.model.values import check_value, hold
from wrender.ops._checks import check, refuse_gradient


class EnvMap(nn.Module):
    """Distant light from a latitude-longitude map, laid out as in Blender: +z is up, and the centre faces +x.

    Args:
        texels: Linear radiance, shape (H, W, 3). Held by reference.
        rotation_deg: Turns the light anticlockwise about +z, as seen from above.
    """

    texels: Tensor

    def __init__(self, texels: Tensor, rotation_deg: float = 0.0) -> None:
        super().__init__()
        check("texels", texels, ("height", "width", 3))
        if isinstance(rotation_deg, Tensor):
            refuse_gradient("a map's rotation is a constant", rotation_deg=rotation_deg)
        if not math.isfinite(rotation_deg):
            raise ValueError(f"rotation_deg must be finite, but is {rotation_deg}")
        hold(self, "texels", texels)
        self.rotation_deg = float(rotation_deg)

    @staticmethod
    def load(path: str | os.PathLike[str], rotation_deg: float = 0.0) -> "EnvMap":
        """Read an EXR or Radiance file. Negative texels, which lossy compression leaves, become zero."""
        if Path(path).suffix.lower() not in LINEAR_SUFFIXES:
            raise ValueError(f"{path}: a light must be an .exr or .hdr file, since other formats clip the sun")
        return EnvMap(read_image(path)[..., :3].clamp_min(0), rotation_deg)

    def config(self) -> dict[str, Any]:
        return {"texels": self.texels, "rotation_deg": self.rotation_deg}

    @property
    def rotation(self) -> float:
        """In radians."""
        return math.radians(self.rotation_deg)

    def forward(self, directions: Tensor) -> Tensor:
        """The radiance that arrives from (..., 3) directions."""
        return ops.envmap_lookup(self.texels.to(directions), directions, rotation=self.rotation)


class PointLight(nn.Module):
    """A point that shines equally in all directions. Cameras and mirrors do not see it.

    Args:
        position: Three numbers. A tensor is held by reference, as is one for the intensity.
        intensity: Radiant intensity, which is the irradiance at a distance of one; one number or three.
    """

    position: Sequence[float] | Tensor
    intensity: float | Sequence[float] | Tensor

    def __init__(self, position: Sequence[float] | Tensor, intensity: float | Sequence[float] | Tensor) -> None:
        super().__init__()
        for name, value, low in ("position", position, -math.inf), ("intensity", intensity, 0):
            if callable(value):
                raise TypeError(f"{name} must be numbers or a tensor, not a callable")
            hold(self, name, value)
            check_value(name, getattr(self, name), (3,), low=low, high=math.inf, varying=False)
        check("position", torch.as_tensor(self.position).float(), (3,))

    def config(self) -> dict[str, Any]:
        return {"position": self.position, "intensity": self.intensity}


Light = EnvMap | PointLight
