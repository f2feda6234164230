"""The last stage of `flash-cache`: shape, cache, materials and light together, under a physical rendering."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from wrender import ops
from wrender.fitting.learned_light import LearnedLight, tint
from wrender.fitting.physical import Phase, compare, shading_points, surface_at
from wrender.fitting.pixels import OPAQUE
from wrender.fitting.priors import material_prior
from wrender.fitting.sampler import PixelSampler
from wrender.fitting.scattering import Estimator
from wrender.fitting.stage import Loss, Stage
from wrender.fitting.surface_stage import SurfaceStage
from wrender.fitting.world import Surface, World
from wrender.model.camera import Rays
from wrender.model.lights import EnvMap
from wrender.model.materials import ScaledAlbedo
from wrender.model.options import FlashCacheOptions
from wrender.model.surface_fields import MaterialField
from wrender.model.volume import Volume
from wrender.transport.scene import Scene

_FIRST_PIXELS = 1024
_LEVELS, _GLOSS_LEVELS = 5, 3
# The materials' detail and gloss come in over this share of the stage or, within a limit, these steps for each light.
_OPENING, _OPENING_STEPS, _LONGEST_OPENING = 0.1, 250, 0.4
_FIRST_BLUR, _BLURRING = 0.25, 0.5  # A roughness that is added at first, and the share of the stage that it lasts
_PHYSICAL, _DETAIL = 0.1, 4e-3  # Weights
_BRIGHTEST = 0.8  # What the brightest albedos are taken to be, as far as the photos leave it open
_PROBES = 8  # Pixels for each ray that looks for a part of the cache which no photo shows


def _ramp(progress: float, start: float, length: float) -> float:
    return min(max((progress - start) / length, 0), 1)


class MaterialStage(Stage):
    title = "materials"

    def __init__(self, geometry: SurfaceStage, options: FlashCacheOptions) -> None:
        super().__init__()
        pixels, lighting = geometry.pixels, geometry.lighting
        self.pixels, self.geometry, self.options = pixels, geometry, options
        shares = ((pixels.opaque_share() + 1e-6) * (lighting.of_tiles == index) for index in range(lighting.count))
        self.samplers = nn.ModuleList(PixelSampler(pixels, 0.5, share) for share in shares)
        self.material = MaterialField(pixels.grid(8, 1.0, _LEVELS, 2**options.table_bits, width=5), _GLOSS_LEVELS)
        self.material.bias[:3] = pixels.mean_color().clamp(0.02, 0.8).logit()  # Under a white light of one
        self.lights: Any = nn.ModuleList(LearnedLight(options.light_height) for _ in self.samplers)
        self.estimator = Estimator(pixels.hull.bounds, options.directions, options.lobes, options.fast_directions)
        # The logarithm of a factor on the albedo and a divisor of the light. Only highlights and bounced light tell
        # it, and too faintly for Adam to find it by moving both in step.
        self.balance = nn.Parameter(torch.zeros(3))

    def groups(self) -> list[dict[str, Any]]:
        return [
            *self.geometry.groups(),
            *(group for light in self.lights for group in light.groups()),
            {"params": [self.material.grid.table], "lr": 2e-2},
            {"params": [self.balance, *self.estimator.parameters()], "lr": 1e-2},
        ]

    def update(self, optimizer: torch.optim.Optimizer, rate: float) -> None:
        self.geometry.update(optimizer, rate)

    def world(self, light: int = 0) -> World:
        shape, scale = self.geometry.shape, self.balance.exp()
        # As a tensor the scale would be checked, which waits for the device.
        volume = Volume(shape.solid, material=ScaledAlbedo(self.material, scale.expand_as))
        return World([volume], [EnvMap(self.lights[light]() / scale)], [shape.hard()])

    def scene(self) -> Scene:
        material = ScaledAlbedo(self.material, self.balance.exp())
        return Scene([Volume(self.geometry.shape.solid, material=material)], self.world().lights)

    def finish(self) -> None:
        self.material.reveal(_LEVELS)
        self.geometry.finish()

    def loss(self, step: int, progress: float) -> Loss:
        # While the albedo is coarse, only the light can explain shadows. Gloss waits for both: against a vague
        # light, everything looks rough, and stays so.
        opening = max(min(progress / _OPENING, step / _OPENING_STEPS / len(self.lights)), progress / _LONGEST_OPENING)
        revealed = min(opening, 1)
        self.material.reveal(1.5 + (_LEVELS - 1.5) * revealed, gloss=revealed**4)

        @torch.no_grad()
        def matte(positions: Tensor) -> Tensor:
            """Metals are recognised soon after the opening."""
            return _ramp(opening, 1.5, 1) / (1 + (self.material(positions).metallic / 0.15) ** 4)

        phase = Phase(
            self.geometry.width(progress),
            _ramp(opening, 1, 0.5),
            _FIRST_BLUR * (1 - _ramp(progress, 0, _BLURRING)),
        )
        soft = self.geometry.soft_loss(step, self.options.rays // 2, phase.width, progress, 1.0, matte)
        physical = self._physical_loss(step, phase)
        return physical._replace(value=soft.value + _PHYSICAL * physical.value)

    def _shade(self, world: World, surface: Surface, views: Tensor) -> tuple[Tensor, Tensor | float]:
        lighting = self.geometry.lighting
        codes, turns = lighting.codes.index_select(0, views), lighting.turns

        def cache(positions: Tensor, directions: Tensor, points: Tensor) -> Tensor:
            return self.geometry.radiance(positions, directions, codes.index_select(0, points))

        return self.estimator(world, cache, surface._replace(turns=None if turns is None else turns[views]))

    def _physical_loss(self, step: int, phase: Phase) -> Loss:
        geometry, (turn, light) = self.geometry, divmod(step, len(self.lights))
        world, sampler = self.world(light), self.samplers[light]
        assert isinstance(sampler, PixelSampler)
        batch = sampler.draw(turn, min(_FIRST_PIXELS + step // 2, self.options.pixels))
        count, views = len(batch.alpha), batch.views.repeat(2)

        # Two renders of each pixel, each with its own place in the pixel, shading point and directions
        rays = Rays(*(x.flatten(0, 1) for x in self.pixels.rays(batch, torch.rand(2, count, 2, device=views.device))))
        points = shading_points(geometry, world, rays, phase.width)
        surface = surface_at(geometry, world, points.positions, rays.directions[points.rays], phase)
        radiance, loss = self._shade(world, surface, views[points.rays])

        def per_ray(values: Tensor) -> Tensor:
            sums = values.new_zeros(2 * count, 3).index_add(0, points.rays, values * points.weights[:, None])
            return sums.view(2, count, 3)

        renders, here, normals = per_ray(radiance), per_ray(points.positions)[0], per_ray(surface.normal.detach())[0]
        usable = (per_ray(torch.ones_like(radiance))[..., 0] > 0.5).all(0) & (batch.alpha >= OPAQUE)
        cached = geometry.radiance(here, rays.directions[:count], geometry.lighting.codes[batch.views])
        exposed = geometry.exposure(renders, batch), geometry.exposure(cached, batch)
        photometric, errors = compare(batch, *exposed, self.options.consistency)

        material = world.volumes[0].material
        assert isinstance(material, ScaledAlbedo)
        prior = material_prior(material, here, normals, geometry.shape.unit, self.options.smoothness)
        loss = loss + ((photometric + prior) * usable).mean() + _DETAIL * self.lights[light].detail()
        loss = loss + self._balance_prior(world, per_ray(surface.finish.albedo.detach())[0] * usable[:, None])
        if self.options.unseen:
            some = slice(None, None, _PROBES)
            loss = loss + self.options.unseen * self._unseen_loss(
                world, here[some], normals[some], batch.views[some], phase
            )
        return Loss(loss, sampler.report(batch, errors * usable))

    def _unseen_loss(self, world: World, here: Tensor, normals: Tensor, views: Tensor, phase: Phase) -> Tensor:
        """Tie the cache to the physical rendering as the surface sees itself, from where no camera looked."""
        with torch.no_grad():
            directions = F.normalize(normals + F.normalize(torch.randn_like(normals), dim=1), dim=1)
            origins = ops.leave_shell(world.fields[0], here, normals)
            distance = world.intersect(origins, directions, torch.rand_like(here[:, :2]))[0]
            hit = distance.isfinite().nonzero()[:, 0]
            positions, directions = (origins + directions * distance[:, None])[hit], directions[hit]
            rendered = self._shade(world, surface_at(self.geometry, world, positions, directions, phase), views[hit])[0]
        cached = self.geometry.radiance(positions, directions, self.geometry.lighting.codes[views[hit]])
        errors = (cached - rendered).square() / (cached.detach() + 0.05)
        return phase.credit * errors.mean(1).sum() / len(here)

    def _balance_prior(self, world: World, albedo: Tensor) -> Tensor:
        """The light is about white, and the brightest twentieth of the surface is about as bright as paper."""
        brightest = albedo.amax(1).quantile(0.95).clamp_min(1e-3).log() + (self.balance - self.balance.detach()).mean()
        return 0.02 * tint(world.texels[0]) + 0.015 * (brightest - math.log(_BRIGHTEST)).square()
