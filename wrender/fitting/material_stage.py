"""Stage 2: materials, shading normals and light, from a physical rendering that bounces into the cache."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from wrender import ops
from wrender.fitting.learned_light import LearnedLight, tint
from wrender.fitting.pixels import OPAQUE
from wrender.fitting.radiance_stage import RadianceStage
from wrender.fitting.sampler import PixelSampler
from wrender.fitting.stage import Loss, Stage
from wrender.io.color import to_linear
from wrender.model.lights import EnvMap
from wrender.model.materials import Finish, ScaledAlbedo
from wrender.model.surface_fields import MaterialField
from wrender.model.volume import Volume
from wrender.transport.scattering import aimed_light, bounce, escaped_light
from wrender.transport.scene import Scene
from wrender.transport.world import Surface, World

K = dict(first=1024, most=3072, dirs=4, rate=2e-2, light=3e-2, normal=1e-3, gauge=1e-2, delay=.4, unmask=.3, albedo=2e-2, gloss=1e-2, metal=1e-3, nsmooth=1e-2, tie=3e-2, detail=2e-3, tint=.02, focus=0., radius=2., wide=0., late=1., gl=3, power=1., knee=10., chroma=0, bright=.02)
_LEVELS = 5


def reflected(world: World, cache: Callable[[Tensor, Tensor], Tensor], surface: Surface) -> Tensor:
    """An unbiased estimate of the radiance that leaves N points, with the cache in place of further bounces."""
    streams, indices = (torch.arange(n, device=surface.wo.device) for n in (len(surface.wo), K["dirs"]))
    u = ops.sobol(streams[:, None], indices, 6, int(torch.randint(2**32, ())))
    wi, pdf, weight = bounce(surface, u[..., 2:4])
    with torch.no_grad():
        origins = surface.origins[:, None].expand_as(wi)
        distance, _ = world.intersect(origins, wi * (pdf > 0)[..., None], u[..., 4:6])
        hit = distance.isfinite().nonzero(as_tuple=True)
        cached = cache(torch.addcmul(origins[hit], wi[hit], distance[hit][:, None]), wi[hit])
    bounced = (weight * escaped_light(world, wi, pdf).index_put(hit, cached)).mean(1)
    return aimed_light(world, surface, u[..., 0:2], u[..., 5]) + bounced


def _soft_abs(x: Tensor) -> Tensor:
    return (x.square() + 1e-4).sqrt()


class MaterialStage(Stage):
    """Geometry and cache stay as stage 1 left them, so that they cannot absorb the materials' errors."""

    title = "materials"

    def __init__(self, geometry: RadianceStage) -> None:
        super().__init__()
        pixels = self.pixels = geometry.pixels
        self.density, self.cache = geometry.requires_grad_(False).density, geometry.radiance
        self.sampler = PixelSampler(pixels, K["focus"], opaque_only=True)
        self.material = MaterialField(pixels.grid(8, 1.0, _LEVELS, max_rows=2**18, width=5), gloss_levels=K["gl"])
        self.material.bias.data[:3] = pixels.mean_color().clamp(0.02, 0.8).logit()  # Under a white light of one
        self.normals, self.light = self.cache.normal_field(), LearnedLight()
        # The logarithm of a factor on the albedo and a divisor of the light. Only highlights and bounced light tell
        # it, and too faintly for Adam to find it by moving both in step.
        self.balance = nn.Parameter(torch.zeros(3))

    def groups(self) -> list[dict[str, Any]]:
        return [
            {"params": list(self.material.parameters()), "lr": K["rate"]},
            {"params": list(self.normals.parameters()), "lr": K["normal"]},
            {"params": list(self.light.parameters()), "lr": K["light"]},
            {"params": [self.balance], "lr": K["gauge"]},
        ]

    def scene(self) -> Scene:
        scale = self.balance.exp()
        volume = Volume(self.density, material=ScaledAlbedo(self.material, scale), normals=self.normals)
        return Scene([volume], [EnvMap(self.light() / scale)])

    def finish(self) -> None:
        self.material.reveal(_LEVELS)

    def loss(self, step: int, progress: float) -> Loss:
        # While the albedo is coarse, shadows can only be explained by the light. The normals wait for the albedo's
        # detail, or they would take the texture for shading.
        self.material.reveal(1.5 + (_LEVELS - 1.5) * progress / K["unmask"])
        self.normals.requires_grad_(progress >= K["delay"])
        scene = self.scene()
        world = World(scene.objects, scene.lights, scene.blank())
        batch = self.sampler.draw(step, min(K["first"] + step // 2, K["most"]))
        count = len(batch.alpha)

        # Two renders of each pixel, each with its own point in the pixel, shading point and directions. A third
        # ray reads the cache, for a brightness that is independent of both.
        u = torch.rand(3, count, 4, device=batch.alpha.device)
        origins, directions = (x.reshape(-1, 3) for x in self.pixels.rays(batch, u[..., :2]))
        distance, _ = world.intersect(origins, directions, u[..., 2:].view(-1, 2))
        usable = distance.isfinite().view(3, count).all(0) & (batch.alpha >= OPAQUE)
        positions = torch.addcmul(origins, directions, distance.nan_to_num(posinf=0)[:, None])
        surface, normals = world.surface(0, positions[: 2 * count], directions[: 2 * count])
        renders = reflected(world, self.cache, surface).view(2, count, 3)

        # Each render is weighed by the other's residual: the square of one would also count its variance, and so
        # favour dark, rough materials. A clipped pixel is only a lower bound.
        target = to_linear(batch.srgb)
        residuals = renders.detach() - target
        residuals = torch.where(batch.srgb == 1, residuals.clamp_max(0), residuals)
        brightness = self.cache(positions[2 * count :], directions[2 * count :]) + 0.02
        photometric = ((renders - target) * residuals.flip(0) / brightness**K["power"]).sum(0).mean(1)
        finish = Finish(*(x[:count] for x in surface.finish))
        priors = self._priors(world, positions[:count], finish, normals[:count], progress)
        loss = ((photometric + priors) * usable).mean() + K["detail"] * self.light.detail() + K["tint"] * tint(world.texels[0])
        brightest = finish.albedo.detach().amax(1).quantile(0.95).log() + (self.balance - self.balance.detach()).mean()
        loss = loss + K["bright"] * (brightest - math.log(0.8)).square()

        srgb_slope = 0.44 * brightness**-0.583
        squared = (residuals.prod(0) * srgb_slope.square()).mean(1) * usable
        return Loss(loss, self.sampler.report(batch, squared))

    def _priors(self, world: World, here: Tensor, finish: Finish, normal: Tensor, progress: float) -> Tensor:
        """For each point: materials and normals vary little along the surface, and normals stay near the density's."""
        volume = world.volumes[0]
        assert volume.material is not None
        offset = K["radius"] * self.pixels.footprint * torch.randn_like(here) * (K["wide"] * torch.rand_like(here[:, :1])).exp()
        near = here + offset - normal.detach() * torch.linalg.vecdot(offset, normal.detach())[:, None]
        other = volume.material(near)
        # As a ratio, or the prior would darken the albedo to shrink its differences.
        floor = 0.05 * (finish.albedo.mean() + 1e-3)
        contrast = ((finish.albedo + floor) / (other.albedo + floor)).log()
        edge = torch.exp(-K["chroma"] * (contrast - contrast.mean(1, keepdim=True)).detach().abs().sum(1))
        terms = (
            K["albedo"] * K["late"]**progress * K["knee"] * (_soft_abs(contrast).mean(1) / K["knee"]).log1p() * edge
            + K["gloss"] * (_soft_abs(finish.roughness - other.roughness) + _soft_abs(finish.metallic - other.metallic))
            + K["metal"] * finish.metallic * (1.3 - finish.metallic)
        )
        if not normal.requires_grad:
            return terms
        derived = F.normalize(-ops.density_slope(world.fields[0], here), dim=-1)
        bend = ((normal - F.normalize(self.normals(near), dim=-1)).square().sum(1) + 1e-3).sqrt()
        return terms + K["nsmooth"] * bend + K["tie"] * ((normal - derived).square().sum(1) + .01).sqrt() * .2
