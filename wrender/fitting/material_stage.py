"""Stage 2: materials, shading normals and light, from a physical rendering that bounces into the cache."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from wrender import ops
from wrender.fitting.pixels import OPAQUE, TrainingPixels
from wrender.io.color import to_linear, to_srgb
from wrender.model.grids import ShellDensity
from wrender.model.lights import EnvMap
from wrender.model.materials import ScaledAlbedo
from wrender.model.radiance import RadianceField
from wrender.model.surface_fields import MaterialField, NormalField
from wrender.model.volume import Volume
from wrender.transport.scattering import aimed_light, bounce, escaped_light
from wrender.transport.scene import Scene
from wrender.transport.world import Surface, World


@dataclass(frozen=True)
class MaterialSettings:
    pixels: int = 2048
    aimed: int = 4
    bounces: int = 4
    rate: float = 1e-2
    light_rate: float = 2e-2
    normal_rate: float = 1e-3
    final_rate: float = 0.05
    albedo_smooth: float = 1e-2
    gloss_smooth: float = 1e-2
    normal_smooth: float = 1e-2
    normal_tie: float = 1e-2
    metal: float = 1e-3
    radius: float = 2.0
    power: float = 1.0
    unmask: float = 0.5
    focus: float = 0.0
    levels: int = 5
    gloss_levels: int = 3
    clip: float = 100
    light: float = 0.0
    white: float = 0.0
    late: float = 1.0
    chroma: float = 0.0
    eps: float = 1e-15
    gauge: float = 1e-2
    delay: float = 0
    decay: float = 0
    sat: float = 1
    gate: float = 0


class LearnedLight(nn.Module):
    """An environment map whose logarithm is a sum of ever finer maps, so that broad light is learned first."""

    def __init__(self, heights: tuple[int, ...] = (2, 8, 32, 64)) -> None:
        super().__init__()
        self.levels = nn.ParameterList(torch.zeros(1, 3 if height <= 32 else 1, height, 2 * height) for height in heights)

    def forward(self) -> Tensor:
        total = self.levels[0]
        for level in self.levels[1:]:
            factor = level.shape[2] // total.shape[2]
            wrapped = F.interpolate(F.pad(total, (1, 1, 0, 0), "circular"), scale_factor=factor, mode="bilinear")
            total = wrapped[..., factor:-factor] + level
        return total[0].permute(1, 2, 0).exp()


def reflected(world: World, cache: RadianceField, surface: Surface, aimed: int, bounces: int) -> Tensor:
    """An unbiased estimate of the radiance that leaves N points, with the cache in place of further bounces."""
    streams = torch.arange(len(surface.wo), device=surface.wo.device)[:, None]
    indices = torch.arange(max(aimed, bounces), device=streams.device)
    u = ops.sobol(streams, indices, 6, int(torch.randint(2**32, ())))
    direct = aimed_light(world, surface, u[:, :aimed, 0:2], u[:, :aimed, 5])
    wi, pdf, weight = bounce(surface, u[:, :bounces, 2:4])
    with torch.no_grad():
        origins = surface.origins[:, None].expand_as(wi)
        distance, _ = world.intersect(origins, wi * (pdf > 0)[..., None], u[:, :bounces, 4:6])
        hit = distance.isfinite().nonzero(as_tuple=True)
        cached = cache(torch.addcmul(origins[hit], wi[hit], distance[hit][:, None]), wi[hit])
    return direct + (weight * escaped_light(world, wi, pdf).index_put(hit, cached)).mean(1)


class MaterialStage(nn.Module):
    def __init__(self, pixels: TrainingPixels, density: ShellDensity, cache: RadianceField, s: MaterialSettings):
        super().__init__()
        self.pixels, self.s = pixels, s
        self.density, self.cache = density.requires_grad_(False), cache.requires_grad_(False)
        self.material = MaterialField(pixels.grid(8, 1.0, s.levels, 2**18, 5), s.gloss_levels)
        self.normals = cache.normal_field()
        self.light = LearnedLight()
        self.gauge = nn.Parameter(torch.zeros(3))
        self.scaled = ScaledAlbedo(self.material, torch.ones(3))
        self.volume = Volume(density, material=self.scaled, normals=self.normals)
        batch = pixels.draw(8192, pixels.coverage.double().cumsum(0))
        self.material.bias.data[:3] = to_linear(batch.srgb[batch.alpha >= OPAQUE]).mean(0).clamp(0.02, 0.8).logit()
        self.errors = torch.full_like(pixels.coverage, 0.01)
        self.coverage = pixels.coverage
        self.groups = [
            {"params": list(self.material.parameters()), "lr": s.rate, "eps": s.eps},
            {"params": list(self.normals.parameters()), "lr": s.normal_rate, "eps": s.eps},
            {"params": list(self.light.parameters()), "lr": s.light_rate},
            {"params": [self.gauge], "lr": s.gauge},
        ]
        self.readout = self.material.readout.clone()
        self.steps = 0

    def scene(self) -> Scene:
        self.scaled.scale = self.gauge.exp()
        return Scene([self.volume], [EnvMap(self.light() / self.scaled.scale)])

    def loss(self, progress: float) -> tuple[Tensor, Tensor]:
        s = self.s
        if self.steps % 32 == 0:
            self.cumulative = ((self.errors.clamp_min(0) + self.errors.mean()).pow(s.focus / 2) * self.coverage).double().cumsum(0)
        self.steps += 1
        on = (1.5 + (s.levels - 1.5) * progress / s.unmask - torch.arange(s.levels)).clamp(0, 1)
        self.material.readout = self.readout * on.repeat_interleave(5)[:, None]
        scene = self.scene()
        world = World(scene.objects, scene.lights, scene.blank())
        batch = self.pixels.draw(s.pixels, self.cumulative)
        u = torch.rand(2, s.pixels, 4, device=self.pixels.device)
        origins, directions = (x.reshape(-1, 3) for x in self.pixels.rays(batch, u[..., :2]))
        distance, _ = world.intersect(origins, directions, u[..., 2:].view(-1, 2))
        usable = distance.isfinite().view(2, -1).all(0) & (batch.alpha >= OPAQUE)
        positions = torch.addcmul(origins, directions, distance.nan_to_num(posinf=0)[:, None])
        self.normals.requires_grad_(progress >= s.delay)
        surface, normal = world.surface(0, positions, directions)
        renders = reflected(world, self.cache, surface, s.aimed, s.bounces).view(2, -1, 3)

        target = to_linear(batch.srgb)
        residuals = renders.detach() - target
        clipped = s.sat * residuals.clamp_max(0) + s.gate * residuals * (residuals.flip(0) < 0)
        residuals = torch.where(batch.srgb == 1, clipped, residuals)
        scale = usable[:, None] / (target + 0.02) ** s.power
        pull = torch.minimum(residuals, s.clip * (target + 0.1))
        loss = ((renders - target) * pull.flip(0) * scale).sum(0).mean()
        error = (residuals.prod(0) * usable[:, None] * (0.44 * (target + 0.003) ** -0.583).square()).mean(1)
        self.errors[batch.tiles] = self.errors[batch.tiles].lerp(error.clamp(-.05,.05), 0.2)

        here, finish, normal = positions[: s.pixels], [x[: s.pixels] for x in surface.finish], normal[: s.pixels]
        offset = s.radius * self.pixels.footprint * torch.randn_like(here)
        near = here + offset - normal.detach() * torch.linalg.vecdot(offset, normal.detach())[:, None]
        other, other_normal = self.material(near), F.normalize(self.normals(near), dim=-1)
        derived = F.normalize(-ops.density_slope(world.fields[0], here), dim=-1)
        def soft(x, e): return (x.square() + e * e).sqrt()
        change = (finish[0] - other.albedo) / (torch.maximum(finish[0], other.albedo).detach() + 0.02)
        edge = torch.exp(-s.chroma * (change - change.mean(1, keepdim=True)).detach().abs().sum(1))
        terms = s.albedo_smooth * s.late**progress * soft(change, 0.01).mean(1) * edge
        terms = terms + s.gloss_smooth * (soft(finish[1] - other.roughness, 0.01) + soft(finish[2] - other.metallic, 0.01))
        terms = terms + s.metal * finish[2] * (1.3 - finish[2])
        terms = terms + s.normal_smooth * ((normal - other_normal).square().sum(1) + 1e-3).sqrt()
        terms = terms + s.normal_tie * (normal - derived).square().sum(1)
        loss = loss + (terms * usable).mean()
        texels = world.texels[0]
        if s.light:
            loss = loss + s.light * (texels.log() - texels.log().mean(2, keepdim=True)).square().mean()
        if s.white:
            theta = (torch.arange(len(texels)) + .5) * math.pi / len(texels)
            mean = (texels.mean(1) * (theta.sin() * (1 + theta.cos()))[:, None]).sum(0).log()
            loss = loss + s.white * (mean - mean.mean()).square().mean()
        if s.decay:
            loss = loss + s.decay * sum(x.abs().mean() for x in self.light.levels[1:])
        return loss, error.mean()
