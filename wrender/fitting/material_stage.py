"""Stage 2: materials and light, from a physical rendering that bounces into the cache."""

import math
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor, nn

from wrender.fitting.learned_light import LearnedLight, tint
from wrender.fitting.pixels import OPAQUE
from wrender.fitting.radiance_stage import RadianceStage
from wrender.fitting.sampler import PixelSampler
from wrender.fitting.scattering import Estimator
from wrender.fitting.stage import Loss, Stage
from wrender.fitting.world import World
from wrender.io.color import to_linear
from wrender.model.lights import EnvMap
from wrender.model.materials import Finish, ScaledAlbedo
from wrender.model.options import FlashCacheOptions
from wrender.model.surface_fields import MaterialField
from wrender.model.volume import Volume
from wrender.transport.scene import Scene

_FIRST_PIXELS, _MOST_PIXELS = 1024, 3072
_LEVELS, _GLOSS_LEVELS = 5, 3
_REVEALING = 0.2  # The share of the stage over which the materials' detail and gloss are let in
_ALBEDO_EDGE = 0.05  # Beyond this contrast, more costs less and less, so texture stays while soft shading goes.
_BRIGHTEST = 0.8  # What the brightest albedos are taken to be, as far as the photos leave it open


def _soft_abs(x: Tensor) -> Tensor:
    return (x.square() + 1e-4).sqrt()


class MaterialStage(Stage):
    """Geometry, normals and cache stay as stage 1 left them, so that they cannot absorb the materials' errors."""

    title = "materials"

    def __init__(self, geometry: RadianceStage, options: FlashCacheOptions) -> None:
        super().__init__()
        pixels = self.pixels = geometry.pixels
        self.geometry = geometry.requires_grad_(False)
        self.normals = geometry.radiance.normal_field().requires_grad_(False)
        self.sampler = PixelSampler(pixels, focus=0.5, opaque_only=True)
        self.material = MaterialField(pixels.grid(8, 1.0, _LEVELS, max_rows=2**18, width=5), _GLOSS_LEVELS)
        self.material.bias[:3] = pixels.mean_color().clamp(0.02, 0.8).logit()  # Under a white light of one
        self.light = LearnedLight()
        self.estimator = Estimator(pixels.hull.bounds, **asdict(options))
        # The logarithm of a factor on the albedo and a divisor of the light. Only highlights and bounced light tell
        # it, and too faintly for Adam to find it by moving both in step.
        self.balance = nn.Parameter(torch.zeros(3))

    def groups(self) -> list[dict[str, Any]]:
        return [
            {"params": [self.material.grid.table], "lr": 2e-2},
            {"params": list(self.light.parameters()), "lr": 3e-2},
            {"params": [self.balance], "lr": 1e-2},
            {"params": list(self.estimator.parameters()), "lr": 1e-2},
        ]

    def _parts(self) -> tuple[list[Volume], list[EnvMap]]:
        scale = self.balance.exp()
        volume = Volume(self.geometry.density, material=ScaledAlbedo(self.material, scale), normals=self.normals)
        return [volume], [EnvMap(self.light() / scale)]

    def scene(self) -> Scene:
        return Scene(*self._parts())

    def finish(self) -> None:
        self.material.reveal(_LEVELS)

    def loss(self, step: int, progress: float) -> Loss:
        # While the albedo is coarse, only the light can explain shadows. Gloss waits for both: against a vague
        # light, everything looks rough, and stays so.
        revealed = min(progress / _REVEALING, 1)
        self.material.reveal(1.5 + (_LEVELS - 1.5) * revealed, gloss=revealed**4)
        world = World(*self._parts())
        batch = self.sampler.draw(step, min(_FIRST_PIXELS + step // 2, _MOST_PIXELS))
        count, cache = len(batch.alpha), self.geometry.radiance

        # Two renders of each pixel, each with its own point in the pixel, shading point and directions. A third
        # ray reads the cache, for a brightness that is independent of both.
        u = torch.rand(3, count, 4, device=batch.alpha.device)
        origins, directions = self.pixels.rays(batch, u[..., :2])
        distance, _ = world.intersect(origins, directions, u[..., 2:])
        usable = distance.isfinite().all(0) & (batch.alpha >= OPAQUE)
        positions = torch.addcmul(origins, directions, distance.nan_to_num(posinf=0)[..., None])
        surface, normals = world.surface(0, positions[:2].flatten(0, 1), directions[:2].flatten(0, 1))
        estimate = self.estimator(world, cache, surface)
        renders = estimate.radiance.view(2, count, 3)
        brightness = cache(positions[2], directions[2]) + 0.02

        # Each render is weighed by the other's residual: the square of one would also count its variance, and so
        # favour dark, rough materials. A clipped pixel is only a lower bound.
        target = to_linear(batch.srgb)
        residuals = renders.detach() - target
        residuals = torch.where(batch.srgb == 1, residuals.clamp_max(0), residuals)
        photometric = ((renders - target) * residuals.flip(0) / brightness).sum(0).mean(1)

        finish = Finish(*(x[:count] for x in surface.finish))
        loss = ((photometric + self._material_prior(world, positions[0], normals[:count], finish)) * usable).mean()
        loss = (
            loss
            + estimate.loss
            + 4e-3 * self.light.detail()
            + self._balance_prior(world, finish.albedo.detach() * usable[:, None])
        )
        srgb_slope = 0.44 * brightness**-0.583
        return Loss(loss, self.sampler.report(batch, (residuals.prod(0) * srgb_slope.square()).mean(1) * usable))

    def _material_prior(self, world: World, here: Tensor, normal: Tensor, finish: Finish) -> Tensor:
        """Materials vary little over two to nine pixels and, failing evidence, are fairly glossy dielectrics."""
        material = world.volumes[0].material
        assert material is not None
        offset = 2 * self.pixels.footprint * (1.5 * torch.rand_like(here[:, :1])).exp() * torch.randn_like(here)
        near = material(here + offset - normal * torch.linalg.vecdot(offset, normal)[:, None])
        # A ratio, or the prior would darken the albedo to shrink its differences
        floor = 0.05 * (finish.albedo.mean() + 1e-3)
        contrast = _soft_abs(((finish.albedo + floor) / (near.albedo + floor)).log()).mean(1)
        return (
            0.1 * _ALBEDO_EDGE * (contrast / _ALBEDO_EDGE).log1p()
            + 0.03 * (_soft_abs(finish.roughness - near.roughness) + _soft_abs(finish.metallic - near.metallic))
            + 5e-3 * (finish.roughness - 0.4).square()
            + 2e-3 * finish.metallic * (1.3 - finish.metallic)
        )

    def _balance_prior(self, world: World, albedo: Tensor) -> Tensor:
        """The light is about white, and the brightest twentieth of the surface is about as bright as paper."""
        brightest = albedo.amax(1).quantile(0.95).clamp_min(1e-3).log() + (self.balance - self.balance.detach()).mean()
        return 0.02 * tint(world.texels[0]) + 0.015 * (brightest - math.log(_BRIGHTEST)).square()
