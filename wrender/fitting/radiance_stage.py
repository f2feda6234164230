"""Stage 1: geometry and outgoing radiance. It is the whole of `ngp`, and the cache of `flash-cache`."""

import math
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from wrender import ops
from wrender.fitting.pixels import TrainingPixels
from wrender.model.grids import ShellDensity, cells_over, extent
from wrender.model.radiance import Gathered, RadianceField


@dataclass(frozen=True)
class RadianceSettings:
    rays: int = 4096
    first_rays: int = 1024
    rate: float = 1e-2
    density_rate: float = 1e-2
    final_rate: float = 0.03
    first_width: float = 1 / 64
    last_width: float = 0.4  # pixels
    sharpen: float = 0.6
    stride: float = 1.5
    fog: float = 1.0
    amplitude: float = 3.0
    power: float = 1.0
    density_cell: float = 1.4
    feature_cell: float = 1.0
    density_levels: int = 4
    feature_levels: int = 4
    feature_width: int = 8
    density_rows: int = 2**21
    feature_rows: int = 2**18
    mask: float = 0.1
    normal: float = 1e-3
    normal_back: float = 1e-3
    eikonal: float = 1e-3
    smooth: float = 1e-3
    smooth_radius: float = 2.0
    orient: float = 0.0
    huber: float = 0.1
    cells: int = 128
    gamma: float = 1.0
    diffuse: float = 0.0
    ramp: float = 5
    base: float = 0.1
    detach: bool = True
    photo: float = 0.2
    focus: float = 0.0
    unmask: float = 0.0
    ease: float = 2
    depth: float = 0
    decay: float = 0
    hidden: int = 64
    view: float = 0
    vramp: float = 5
    balloon: float = 0
    wide: float = 0
    knee: float = 10
    through: float = 0
    shiny: float = 0
    spread: float = 0
    late: float = 1


def build(pixels: TrainingPixels, s: RadianceSettings) -> tuple[ShellDensity, RadianceField]:
    hull = pixels.hull
    size = extent(hull.bounds)

    def grid(coarsest: int, cell: float, levels: int, max_rows: int, width: int) -> dict:
        finest = min(max(size / (cell * pixels.footprint), 2 * coarsest), 1024)
        resolutions = [cells_over(hull.bounds, r) for r in np.geomspace(coarsest, finest, levels)]
        return {"bounds": hull.bounds, "resolutions": resolutions, "max_rows": max_rows, "width": width}

    width = s.first_width * size
    density = ShellDensity(
        grid(16, s.density_cell, s.density_levels, s.density_rows, 1), hull.inside.shape, width, s.stride * width
    )
    resolutions = density.grid.layout.resolutions
    density.amplitudes.copy_(torch.tensor([s.amplitude * size / 64 * (64 / max(r)) ** s.power for r in resolutions]))
    corners = [n + 1 for n in resolutions[1]]
    distance = F.interpolate(hull.signed_distance()[None, None], corners, mode="trilinear", align_corners=True)
    start = distance.clamp_min(0) + s.fog * width*s.gamma if s.fog >= 0 else distance + size / 64
    density.grid.level(1).copy_(-start.view(-1, 1) / density.amplitudes[1])
    density.occupied = hull.inside.clone()
    radiance = RadianceField(grid(24, s.feature_cell, s.feature_levels, s.feature_rows, s.feature_width), s.hidden)
    return density.to(pixels.device), radiance.to(pixels.device)


class RadianceStage:
    def __init__(self, pixels: TrainingPixels, density: ShellDensity, radiance: RadianceField, s: RadianceSettings):
        self.pixels, self.density, self.radiance, self.s = pixels, density, radiance, s
        networks = [p for p in radiance.parameters() if p is not radiance.grid.table]
        self.diffuse = torch.nn.Linear(radiance.grid.features, 3)
        networks += self.diffuse.parameters()
        self.groups = [
            {"params": [density.grid.table], "lr": s.density_rate},
            {"params": [radiance.grid.table], "lr": s.rate},
            {"params": networks, "lr": s.rate / 2},
        ]
        cells = cells_over(density.bounds, s.cells)
        self.allowed = F.interpolate(pixels.hull.inside[None, None].float(), cells)[0, 0].bool().to(pixels.device)
        self.steps = 0
        self.errors = torch.full_like(pixels.coverage, 0.01)

    def loss(self, progress: float) -> tuple[Tensor, Tensor]:
        s, density = self.s, self.density
        first, last = s.first_width * extent(density.bounds), s.last_width * self.pixels.footprint
        sharp = min(progress / s.sharpen, 1)
        sharp = 1 - (1 - sharp) ** s.ease
        density.width = first * (min(last, first) / first) ** sharp
        density.step = s.stride * density.width
        density.ref = density.width**s.gamma * (first*math.exp(max(s.fog,0)))**(1-s.gamma)
        self.steps += 1
        if self.steps % 100 == 0 or self.steps == 1:
            density.occupied = ops.occupancy(density.field(), self.allowed.shape) & self.allowed
            self.field = density.field()
        field = density.field()

        if self.steps % 32 == 1:
            self.cumulative = (self.errors + 0.05 * self.errors.mean()).pow(s.focus / 2).double().cumsum(0)
        batch = self.pixels.draw(round(s.first_rays * (s.rays / s.first_rays) ** progress), self.cumulative)
        rays = self.pixels.rays(batch)
        gathered = self.radiance.gather(field, *rays, torch.rand_like(batch.alpha))
        self.info = len(gathered.weights) / len(batch.alpha)
        if s.unmask and progress < s.unmask:
            on = (2 + (s.feature_levels - 2) * progress / s.unmask - torch.arange(s.feature_levels)).clamp(0, 1)
            gathered = gathered._replace(features=gathered.features * on.repeat_interleave(s.feature_width))
        normals = self.radiance.normals(gathered.features)
        used = normals.detach()
        u = torch.rand_like(gathered.alpha)[:, None]
        self.draws = ops.draw_samples(gathered.weights.detach(), gathered.samples.offsets, u, uniform_share=0)
        if s.through:
            slope = -ops.density_slope(field, gathered.samples.positions[self.draws.indices[:, 0]]) * density.width
            derived = slope / (slope.norm(dim=-1, keepdim=True) + .1)
            used = used + s.through * (derived - derived.detach())
        srgb = self.radiance.srgb(gathered.features, used, rays.directions)
        srgb = torch.where(batch.srgb == 1, srgb.clamp_max(1), srgb)
        error = (srgb - 1) * gathered.alpha[:, None] - (batch.srgb - 1) * batch.alpha[:, None]
        loss = s.photo * F.smooth_l1_loss(error, torch.zeros_like(error), beta=s.huber)
        self.errors[batch.tiles] = self.errors[batch.tiles].lerp(error.detach().square().mean(1), 0.3)
        loss = loss + s.mask * F.mse_loss(gathered.alpha, batch.alpha)
        if s.shiny:
            with torch.no_grad():
                other = F.normalize(rays.directions + .3 * torch.randn_like(rays.directions), dim=-1)
                change = (self.radiance.srgb(gathered.features, used, other).clamp_max(1) - srgb.clamp_max(1)).abs().mean(1)
                trust = 1 / (1 + (change * s.shiny).square())
            gathered.features.register_hook(lambda g: None)
            gathered.color_weights.register_hook(lambda g: g * trust[gathered.samples.rays])
        if s.diffuse:
            plain = (self.diffuse(gathered.features)-.5) * gathered.alpha[:, None] - (batch.srgb - 1) * batch.alpha[:, None]
            loss = loss + s.diffuse * (1-progress) * 2 * F.huber_loss(plain, torch.zeros_like(error), delta=s.huber)
        if len(gathered.weights) and (s.normal or s.smooth):
            loss = loss + self._surface_loss(field, gathered, normals, rays.directions, progress)
        return loss, error.detach().square().mean()

    def _surface_loss(self, field, gathered: Gathered, normals: Tensor, directions: Tensor, progress: float) -> Tensor:
        s = self.s
        draws = self.draws
        weights, points = draws.weights[:, 0], gathered.samples.positions[draws.indices[:, 0]]
        radius = max(s.smooth_radius * self.pixels.footprint, self.density.width)
        radius = radius * (s.wide * torch.rand_like(points[:, :1])).exp()
        offset = radius * torch.randn_like(points)
        if s.wide:
            offset = offset - 0.8 * normals.detach() * (offset * normals.detach()).sum(-1, keepdim=True)
        points = torch.stack([points, points + offset])
        slopes = ops.density_slope(field, points) * -self.density.width
        length = slopes.norm(dim=-1, keepdim=True)
        derived, nearby = slopes / (length + 1e-2)
        terms = s.normal * (normals - derived.detach()).square().sum(-1)
        terms = terms + s.normal_back * (normals.detach() - derived).square().sum(-1)
        terms = terms + s.eikonal * (length[..., 0] - 1).square().mean(0)
        bend = ((derived - nearby).square().sum(-1) + 1e-4).sqrt()
        terms = terms + s.smooth * s.late**progress * s.knee * (bend / s.knee).log1p()
        if s.spread:
            sm = gathered.samples
            with torch.no_grad():
                mean = ops.accumulate(gathered.weights, sm.distances, sm.offsets) / gathered.alpha.clamp_min(1e-6)
                first = sm.distances[sm.offsets[:-1].clamp_max(len(sm.rays)-1)]
                away = ((sm.distances - mean[sm.rays]).abs() - 3 * self.density.width).clamp_min(0)
            extra = s.spread * (gathered.weights * away).sum() / len(mean)
        else:
            extra = 0
        if s.balloon:
            terms = terms + s.balloon * (1 - progress) ** 2 * gathered.samples.density[draws.indices[:, 0]].log() * self.density.width
        return (weights * terms).mean() * min(1, s.base + progress * s.ramp) + extra
