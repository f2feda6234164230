"""A fit's scene as rays meet it. A `World` lasts for one step, so nothing in it goes stale."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from wrender import ops
from wrender.model.lights import EnvMap
from wrender.model.materials import Finish
from wrender.model.volume import Volume

_LEAST_COSINE = 0.02  # Between a shading normal and the viewer
_AIM_ABOVE = 0.75  # Times a map's mean brightness; BRDF sampling finds the rest.


class Surface(NamedTuple):
    """N points at which light scatters."""

    origins: Tensor  # (N, 3), where rays that leave the point start
    normal: Tensor  # (N, 3)
    wo: Tensor  # (N, 3)
    finish: Finish
    turns: Tensor | None = None  # (N, 3, 3), from the world to the lights' frame, if that differs between the points

    def to_lights(self, directions: Tensor) -> Tensor:
        """For (N, M, 3) directions."""
        return directions if self.turns is None else directions @ self.turns.mT

    def from_lights(self, directions: Tensor) -> Tensor:
        return directions if self.turns is None else directions @ self.turns


def facing(normal: Tensor, wo: Tensor) -> Tensor:
    """Tilt normals that point away from the viewer, as they do where a ray skims a soft surface, until they do not."""
    shortfall = (_LEAST_COSINE - torch.linalg.vecdot(normal, wo)).clamp_min(0)
    return F.normalize(torch.addcmul(normal, shortfall[..., None], wo), dim=-1)


class World:
    def __init__(
        self, volumes: Sequence[Volume], lights: Sequence[EnvMap], fields: Sequence[ops.DensityField] = ()
    ) -> None:
        """`fields` are the volumes', if the caller has them."""
        self.volumes, self.lights = volumes, lights
        self.fields = fields or [volume.field() for volume in volumes]
        self.texels = [light.texels for light in lights]

    @cached_property
    def distributions(self) -> list[ops.EnvDistribution]:
        return [ops.envmap_distribution(texels, above=_AIM_ABOVE) for texels in self.texels]

    def radiance(self, light: int, directions: Tensor) -> Tensor:
        return ops.envmap_lookup(self.texels[light], directions, rotation=self.lights[light].rotation)

    @torch.no_grad()
    def intersect(self, origins: Tensor, directions: Tensor, u: Tensor) -> tuple[Tensor, Tensor]:
        """Draw where rays end, or infinity, and in which volume. `u` holds two uniform numbers for each volume."""
        nearest = u.new_full(u.shape[:-1], torch.inf)
        owner = torch.zeros_like(nearest, dtype=torch.int64)
        for index, field in enumerate(self.fields):
            distance = ops.free_flight(field, origins, directions, u[..., 2 * index], jitter=u[..., 2 * index + 1])
            owner = owner.masked_fill(distance < nearest, index) if index else owner
            nearest = torch.minimum(nearest, distance)
        return nearest, owner

    @torch.no_grad()
    def transmittance(self, origins: Tensor, directions: Tensor, jitter: Tensor) -> Tensor:
        """The share of the sky's light that reaches the origins. A zero direction costs nothing."""
        through = torch.ones_like(jitter)
        for field in self.fields:
            through = through * ops.transmittance(field, origins, directions, jitter=jitter)
        return through

    def surface(self, owner: int, positions: Tensor, directions: Tensor) -> tuple[Surface, Tensor]:
        """The surface where rays ended in one volume, and its normals before they were turned to the viewer."""
        volume, field = self.volumes[owner], self.fields[owner]
        assert volume.material is not None
        normal, wo = volume.normals_at(field, positions, directions), -directions
        origins = ops.leave_shell(field, positions, normal.detach())
        return Surface(origins, facing(normal, wo), wo, volume.material(positions)), normal
