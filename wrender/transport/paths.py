"""The wavefront path tracer: every living path takes one step at a time."""

import random
from typing import NamedTuple

import torch
from torch import Tensor

from wrender import ops
from wrender.model.camera import Camera
from wrender.model.materials import Finish
from wrender.transport import layers
from wrender.transport.scattering import aimed_light, bounce, escaped_light
from wrender.transport.world import Surface, World

_CERTAIN_BOUNCES = 1  # Russian roulette starts after these.
_SURVIVAL = 2.0  # A path whose throughput is 1 / this survives.
_LEAST_SURVIVAL = 0.05  # A black surface passes no light, but it is owed a gradient.


class _Paths(NamedTuple):
    rows: Tensor  # (N,), of the result
    samples: Tensor  # (N,), the path's number within its pixel
    origins: Tensor  # (N, 3)
    directions: Tensor  # (N, 3)
    throughput: Tensor  # (N, 3)
    pdf: Tensor  # (N,), of the last bounce

    def where(self, chosen: Tensor) -> "_Paths":
        return _Paths(*(x.index_select(0, chosen) for x in self))


def _indices(mask: Tensor) -> Tensor:
    return mask.nonzero()[:, 0]


def _join(parts: list[Surface]) -> Surface:
    if len(parts) == 1:
        return parts[0]
    *geometry, finishes = zip(*parts, strict=True)
    origins, normal, wo = map(torch.cat, geometry)
    return Surface(origins, normal, wo, Finish(*map(torch.cat, zip(*finishes, strict=True))))


class PathTracer:
    """Estimates pixels without bias, as it does their gradients for materials, colours and lights."""

    def __init__(self, world: World, camera: Camera, bounces: int, show_sky: bool) -> None:
        self.world, self.camera, self.bounces, self.show_sky = world, camera, bounces, show_sky

    def __call__(self, pixels: range, samples: range, seed: int) -> Tensor:
        """Sum these samples of these pixels, which are numbered row by row; shape (pixels, layers.COLUMNS)."""
        world, like, seeds = self.world, self.world.like, random.Random(seed)

        def uniform(rows: Tensor, numbers: Tensor, dimensions: int) -> Tensor:
            return ops.sobol(rows + pixels.start, numbers, dimensions, seeds.getrandbits(32), like.dtype)

        rows = torch.arange(len(pixels), device=like.device)
        numbers = torch.arange(samples.start, samples.stop, device=like.device)
        corners = self.camera.corners(rows + pixels.start)[:, None]
        rays = self.camera.rays((corners + uniform(rows[:, None], numbers, 2)).view(-1, 2))
        one = like.new_ones(()).expand(len(rays.origins), 3)
        paths = _Paths(rows.repeat_interleave(len(numbers)), numbers.repeat(len(rows)), *rays, one, one[:, 0])
        rgb, surfaces = like.new_zeros(len(pixels), 3), like.new_zeros(len(pixels), layers.COLUMNS - 3)

        for depth in range(self.bounces + 1):
            u = uniform(paths.rows, paths.samples, 2 * len(world.volumes))
            distance, owner = world.intersect(paths.origins, paths.directions, u)
            ended = distance.isfinite()
            if depth > 0 or self.show_sky:
                free = paths.where(_indices(~ended))
                sky = escaped_light(world, free.directions, free.pdf) if depth else world.sky(free.directions)
                rgb.index_add_(0, free.rows, free.throughput * sky)

            scattering, found = [], []
            for index, volume in enumerate(world.volumes):
                if volume.material is not None and depth == self.bounces > 0:
                    continue
                chosen = _indices(ended & (owner == index))
                if len(chosen) == 0:
                    continue
                hit, length = paths.where(chosen), distance.index_select(0, chosen)[:, None]
                positions = torch.addcmul(hit.origins, hit.directions, length)
                if volume.material is None:
                    rgb.index_add_(0, hit.rows, hit.throughput * volume.color_at(positions, hit.directions))
                    if depth == 0:
                        normal = volume.normals_at(world.fields[index], positions, hit.directions)
                        seen = [normal, like.new_zeros(len(normal), 5)]
                else:
                    surface, normal = world.surface(index, positions, hit.directions)
                    scattering.append(hit)
                    found.append(surface)
                    albedo, roughness, metallic, _ = surface.finish
                    seen = [normal, albedo, roughness[:, None], metallic[:, None]]
                if depth == 0:
                    surfaces.index_add_(0, hit.rows, torch.cat([torch.ones_like(length), length, *seen], dim=1))
            if not found or depth == self.bounces:
                break

            surface = _join(found)
            paths = scattering[0] if len(found) == 1 else _Paths(*map(torch.cat, zip(*scattering, strict=True)))
            u = uniform(paths.rows, paths.samples, 6)[:, None]
            rgb.index_add_(0, paths.rows, paths.throughput * aimed_light(world, surface, u[..., 0:2], u[..., 4]))
            paths = _scatter(paths, surface, u[..., 2:4], u[:, 0, 5] if depth >= _CERTAIN_BOUNCES else None)
        return torch.cat([rgb, surfaces], dim=1)


def _scatter(paths: _Paths, surface: Surface, u: Tensor, roulette: Tensor | None) -> _Paths:
    """Send paths on from a surface, and drop those that end there."""
    wi, pdf, weight = (x[:, 0] for x in bounce(surface, u))
    throughput, alive = paths.throughput * weight, pdf > 0
    if roulette is not None:
        survival = (_SURVIVAL * throughput.detach().amax(1)).clamp(_LEAST_SURVIVAL, 1)
        throughput, alive = throughput / survival[:, None], alive & (roulette < survival)
    return _Paths(paths.rows, paths.samples, surface.origins, wi, throughput, pdf).where(_indices(alive))
