"""Stage 2 of `flash-cache`: shape, cache, materials and light together, with a physical rendering of the photos."""

import math
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from wrender import ops
from wrender.fitting.learned_light import LearnedLight, tint
from wrender.fitting.pixels import OPAQUE, Batch
from wrender.fitting.priors import material_prior
from wrender.fitting.sampler import PixelSampler
from wrender.fitting.scattering import Estimator
from wrender.fitting.stage import Loss, Stage
from wrender.fitting.surface_stage import SurfaceStage
from wrender.fitting.world import Surface, World, facing
from wrender.io.color import to_linear
from wrender.model.camera import Rays
from wrender.model.lights import EnvMap
from wrender.model.materials import ScaledAlbedo
from wrender.model.options import FlashCacheOptions
from wrender.model.surface_fields import MaterialField
from wrender.model.volume import Volume
from wrender.ops.marching import solid_slope
from wrender.transport.scene import Scene

_FIRST_PIXELS = 1024
_LEVELS, _GLOSS_LEVELS = 5, 3
# The materials' detail and gloss come in over this share of the stage or, within a limit, these steps for each light.
_OPENING, _OPENING_STEPS, _LONGEST_OPENING = 0.1, 250, 0.4
_FIRST_BLUR, _BLURRING = 0.25, 0.5  # A roughness that is added at first, and the share of the stage that it lasts
_PHYSICAL, _DETAIL = 0.1, 4e-3  # Weights
_SHADING_PULL = 0.5  # The share of the normals' gradient that reaches the shape
_BRIGHTEST = 0.8  # What the brightest albedos are taken to be, as far as the photos leave it open
_PROBES = 8  # Pixels for each ray that looks for a part of the cache which no photo shows


def _ramp(progress: float, start: float, length: float) -> float:
    return min(max((progress - start) / length, 0), 1)


def _without_outliers(vectors: Tensor) -> Tensor:
    """Shorten (N, 3) vectors to at most twice their mean length."""
    lengths = vectors.norm(dim=1, keepdim=True)
    return vectors * (2 * lengths.mean() / (lengths + 1e-30)).clamp_max(1)


class Phase(NamedTuple):
    """What the schedule says for one step."""

    width: float  # Of the shell
    credit: float  # From 0 to 1, how far the physical rendering may teach the shape and the cache
    blur: float  # Added to the roughness, so that reflections lead the normals from afar


class Points(NamedTuple):
    """Where R rays are shaded."""

    rays: Tensor  # (N,)
    positions: Tensor  # (N, 3)
    weights: Tensor  # (N,); they add up to one on a ray that has any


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

    def _parts(self, light: int = 0) -> tuple[list[Volume], list[EnvMap]]:
        scale = self.balance.exp()
        volume = Volume(self.geometry.shape.solid, material=ScaledAlbedo(self.material, scale))
        return [volume], [EnvMap(self.lights[light]() / scale)]

    def scene(self) -> Scene:
        return Scene(*self._parts())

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

    @torch.no_grad()
    def _points(self, world: World, rays: Rays, width: float) -> Points:
        numbers = torch.arange(len(rays.origins), device=rays.origins.device)
        if self.options.shading == "crossing":
            distance = world.intersect(*rays, torch.rand_like(rays.origins[:, :2]))[0]
            positions = torch.addcmul(*rays, distance.nan_to_num(posinf=0)[:, None])
            return Points(numbers, positions, distance.isfinite().to(positions))
        soft = self.geometry.soft_rays(rays, width)[0]
        total = ops.accumulate(soft.weights, None, soft.offsets)
        if self.options.shading == "all" or len(soft.weights) == 0:
            return Points(soft.rays, soft.positions, soft.weights / total[soft.rays])
        draws = ops.draw_samples(soft.weights, soft.offsets, torch.rand_like(total[:, None]), uniform_share=0)
        return Points(numbers, soft.positions[draws.indices[:, 0]], (total > 0).to(total))

    def _surface(self, world: World, positions: Tensor, directions: Tensor, phase: Phase) -> Surface:
        shape, material = self.geometry.shape, world.volumes[0].material
        assert material is not None
        with torch.no_grad():
            slope = solid_slope(world.fields[0], positions) * shape.solid.width
            normals, above = -F.normalize(slope, dim=-1), positions
            if self.options.shading != "crossing":
                above = torch.addcmul(positions, normals, shape.solid.depth(positions)[:, None])
            origins = ops.leave_shell(world.fields[0], above, normals)
        pull = self.options.joint * _SHADING_PULL * phase.credit
        if pull and torch.is_grad_enabled():
            # Monte Carlo noise would roughen the surface. So the shading moves it only over several units at once,
            # and a glint counts for no more than twice the usual. This alters the gradient on purpose.
            broad = shape.broad_slope(positions)
            normals = -F.normalize(slope + (broad - broad.detach()), dim=-1)
            normals.register_hook(lambda gradient: pull * _without_outliers(gradient))
        finish = material(positions)
        finish = finish._replace(roughness=(finish.roughness.square() + phase.blur**2).sqrt().clamp_max(1))
        return Surface(origins, facing(normals, -directions), -directions, finish)

    def _shade(self, world: World, surface: Surface, views: Tensor) -> tuple[Tensor, Tensor | float]:
        lighting = self.geometry.lighting
        codes, turns = lighting.codes.index_select(0, views), lighting.turns

        def cache(positions: Tensor, directions: Tensor, points: Tensor) -> Tensor:
            return self.geometry.radiance(positions, directions, codes.index_select(0, points))

        return self.estimator(world, cache, surface._replace(turns=None if turns is None else turns[views]))

    def _physical_loss(self, step: int, phase: Phase) -> Loss:
        geometry, (turn, light) = self.geometry, divmod(step, len(self.lights))
        world, sampler = World(*self._parts(light)), self.samplers[light]
        assert isinstance(sampler, PixelSampler)
        batch = sampler.draw(turn, min(_FIRST_PIXELS + step // 2, self.options.pixels))
        count, views = len(batch.alpha), batch.views.repeat(2)

        # Two renders of each pixel, each with its own place in the pixel, shading point and directions
        rays = Rays(*(x.flatten(0, 1) for x in self.pixels.rays(batch, torch.rand(2, count, 2, device=views.device))))
        points = self._points(world, rays, phase.width)
        surface = self._surface(world, points.positions, rays.directions[points.rays], phase)
        radiance, loss = self._shade(world, surface, views[points.rays])

        def per_ray(values: Tensor) -> Tensor:
            sums = values.new_zeros(2 * count, 3).index_add(0, points.rays, values * points.weights[:, None])
            return sums.view(2, count, 3)

        renders, here, normals = per_ray(radiance), per_ray(points.positions)[0], per_ray(surface.normal.detach())[0]
        usable = (per_ray(torch.ones_like(radiance))[..., 0] > 0.5).all(0) & (batch.alpha >= OPAQUE)
        cached = geometry.radiance(here, rays.directions[:count], geometry.lighting.codes[batch.views])
        photometric, errors = self._compare(batch, geometry.exposure(renders, batch), geometry.exposure(cached, batch))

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

    def _compare(self, batch: Batch, renders: Tensor, cached: Tensor) -> tuple[Tensor, Tensor]:
        """Each pixel's loss and squared sRGB error, from two independent renders and the cache's colour."""
        target, clipped = to_linear(batch.srgb), batch.srgb == 1
        brightness, residuals = (cached.detach() + target) / 2 + 0.02, renders.detach() - target
        # A clipped pixel is only a lower bound. A noisy render falls below it even if its mean does not, so the cache
        # learns that mean, and decides.
        consistency = self.options.consistency * (cached - renders.detach().mean(0)).square() * clipped
        bounded = residuals.clamp_max(0.3) * (cached < 1) if self.options.consistency else residuals.clamp_max(0)
        residuals = torch.where(clipped, bounded, residuals)
        # Each render is weighed by the other's residual: the square of one would also count its variance, and so
        # favour dark, rough materials.
        loss = (((renders - target) * residuals.flip(0)).sum(0) + consistency) / brightness
        return loss.mean(1), (residuals.prod(0) * (0.44 * brightness**-0.583).square()).mean(1)

    def _unseen_loss(self, world: World, here: Tensor, normals: Tensor, views: Tensor, phase: Phase) -> Tensor:
        """Tie the cache to the physical rendering as the surface sees itself, from where no camera looked."""
        with torch.no_grad():
            directions = F.normalize(normals + F.normalize(torch.randn_like(normals), dim=1), dim=1)
            origins = ops.leave_shell(world.fields[0], here, normals)
            distance = world.intersect(origins, directions, torch.rand_like(here[:, :2]))[0]
            hit = distance.isfinite().nonzero()[:, 0]
            positions, directions = (origins + directions * distance[:, None])[hit], directions[hit]
            rendered = self._shade(world, self._surface(world, positions, directions, phase), views[hit])[0]
        cached = self.geometry.radiance(positions, directions, self.geometry.lighting.codes[views[hit]])
        errors = (cached - rendered).square() / (cached.detach() + 0.05)
        return phase.credit * errors.mean(1).sum() / len(here)

    def _balance_prior(self, world: World, albedo: Tensor) -> Tensor:
        """The light is about white, and the brightest twentieth of the surface is about as bright as paper."""
        brightest = albedo.amax(1).quantile(0.95).clamp_min(1e-3).log() + (self.balance - self.balance.detach()).mean()
        return 0.02 * tint(world.texels[0]) + 0.015 * (brightest - math.log(_BRIGHTEST)).square()
