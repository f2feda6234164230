"""Orbits and lights for a world whose up axis need not be +z."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from wrender.model.camera import Camera
from wrender.model.lights import EnvMap
from wrender.transport.scene import Scene, as_direction

Up = str | Sequence[float] | None


def up_of(scene: Scene, given: Up) -> Tensor:
    """The scene's unit up vector. One that is given is an axis, such as "z" or "-y", three numbers, or "X,Y,Z"."""
    if given is None:
        given = scene.up
    axes = {sign + name: float(sign + "1") * x for name, x in zip("xyz", torch.eye(3), strict=True) for sign in "+-"}
    if isinstance(given, str) and (name := given.lower().rjust(2, "+")) in axes:
        return axes[name]
    try:
        return torch.tensor(as_direction("up", given.split(",") if isinstance(given, str) else given))
    except ValueError:
        expected = "an axis, such as z or -y, or a direction, such as 0,-0.9,0.1"
        raise ValueError(f"up must be {expected}, but is {given!r}") from None


def axes_of(up: Tensor) -> Tensor:
    """The rotation that takes +z to `up` and keeps +x as well as it can; or +y, if `up` is nearly along x."""
    if up[0].abs() > 0.9:
        x = F.normalize(torch.linalg.cross(torch.eye(3)[1], up), dim=0)
    else:
        x = F.normalize(torch.eye(3)[0] - up[0] * up, dim=0)
    return torch.stack([x, torch.linalg.cross(up, x), up], dim=1)


def resampled(skies: Sequence[EnvMap], rotation: Tensor) -> EnvMap:
    """The sum of some maps, turned by a (3, 3) matrix. Each texel is the mean of four lookups, so a sun survives."""
    like = max((sky.texels for sky in skies), key=torch.numel)
    (height, width), total = like.shape[:2], torch.zeros_like(like)
    for down, across in (0.125, 0.625), (0.375, 0.125), (0.625, 0.875), (0.875, 0.375):
        theta = math.pi * (torch.arange(height).to(like)[:, None] + down) / height
        phi = math.pi - math.tau * (torch.arange(width).to(like) + across) / width
        parts = theta.sin() * phi.cos(), theta.sin() * phi.sin(), theta.cos().expand(-1, width)
        directions = torch.stack(parts, dim=-1) @ rotation.to(like)
        for sky in skies:
            total += sky(directions) / 4
    return EnvMap(total)


@dataclass(frozen=True)
class Upright:
    """A frame in which a scene has +z up and fills the unit ball."""

    axes: Tensor  # (3, 3), from the frame's directions to the world's
    centre: Tensor  # (3,)
    radius: float

    @staticmethod
    def of(scene: Scene, up: Up = None) -> "Upright":
        return Upright(axes_of(up_of(scene, up)), *scene.bounding_sphere())

    def place(self, camera: Camera) -> Camera:
        """Bring a camera from this frame into the world."""
        pose = camera.to_world.clone()
        pose[:3] = self.axes @ pose[:3]
        pose[:3, 3] = self.centre + self.radius * pose[:3, 3]
        return replace(camera, to_world=pose)

    def depths(self, camera: Camera) -> tuple[float, float]:
        """The distances from a camera in the world to the front and the back of the ball."""
        distance = float((camera.position.cpu() - self.centre).norm())
        return distance - self.radius, distance + self.radius

    def sky(self, light: EnvMap, degrees: float, *, in_world: bool) -> EnvMap:
        """Turn a map anticlockwise about the up axis, and unless it is `in_world` already, put its zenith there."""
        if not math.isfinite(degrees):
            raise ValueError(f"the light's rotation must be finite, but is {degrees}")
        if torch.equal(self.axes, torch.eye(3)) or (in_world and degrees == 0):
            return EnvMap(light.texels, light.rotation_deg + degrees)
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        rotation = self.axes @ torch.tensor([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
        return resampled([light], rotation @ self.axes.T if in_world else rotation)

    def lit(self, scene: Scene, sky: EnvMap | None, degrees: float) -> Scene:
        """The scene relit by a map or, without one, under its own maps; turned about the up axis."""
        if sky is not None:
            return scene.relit([self.sky(sky, degrees, in_world=False).to(scene.blank().device)])
        lights = [self.sky(x, degrees, in_world=True) if isinstance(x, EnvMap) else x for x in scene.lights]
        return Scene(scene.objects, lights, up=scene.up, box=scene.box) if degrees else scene
