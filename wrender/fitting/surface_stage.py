"""The shape and the volume cache of `flash-cache`, from the photos alone. The last stage keeps this loss."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from wrender import ops
from wrender.fitting.lighting import Lighting
from wrender.fitting.photo_loss import Exposure, photo_loss
from wrender.fitting.pixels import OPAQUE, Batch, TrainingPixels
from wrender.fitting.priors import shape_prior
from wrender.fitting.proposal import Proposal
from wrender.fitting.sampler import PixelSampler
from wrender.fitting.shape import Shape
from wrender.fitting.sketch_stage import SketchStage
from wrender.fitting.soft_rays import SoftRays, march_shell
from wrender.fitting.stage import Loss, Stage
from wrender.fitting.volume_cache import Colors, VolumeCache
from wrender.io.color import to_linear
from wrender.model.camera import Rays
from wrender.model.grids import HashGrid, cells_over, extent
from wrender.model.options import FlashCacheOptions
from wrender.model.volume import Volume
from wrender.transport.scene import Scene

_FIRST_RAYS = 1536
_FIRST_WIDTH, _LAST_WIDTH = 1.0, 0.3  # Of the shell, in reliefs and in units
_SHARPENING = 0.7  # The share of a stage over which the shell narrows
_PRUNING_STEPS = 16
_MASK, _MATTE, _INTERLEVEL = 0.04, 0.05, 0.01  # Weights
_FIRST_PRIOR = 0.7
_FOCUS = 0.7
_SHINY = 0.05  # The spread of sRGB values between views at which a place's colour has half its say on the shape
_LEAST_TRUST = 0.01


class SurfaceStage(Stage):
    title = "geometry"
    most_steps = 1500

    def __init__(self, pixels: TrainingPixels, options: FlashCacheOptions) -> None:
        super().__init__()
        bounds = pixels.hull.bounds
        self.pixels, self.options, self.sampler = pixels, options, PixelSampler(pixels, _FOCUS)
        self.shape, self.exposure, self.lighting = Shape(pixels), Exposure(pixels), Lighting(pixels, options.turntable)
        grid = pixels.grid(24, 1.0, levels=4, max_rows=2**options.table_bits, width=4)
        self.cache = VolumeCache(grid, options.width, self.lighting.codes.shape[1])
        self.spread = HashGrid(bounds, [cells_over(bounds, 24)], None, 1)
        self.spread.table.data.fill_(0.15)
        self.proposal = Proposal(bounds) if options.proposal else None

    @staticmethod
    def after(sketch: SketchStage, options: FlashCacheOptions) -> "SurfaceStage":
        stage = SurfaceStage(sketch.pixels, options)
        stage.shape.start_at(sketch.hull(stage.shape.cells))
        stage.exposure.load_state_dict(sketch.exposure.state_dict())
        return stage

    def groups(self) -> list[dict[str, Any]]:
        grids = [self.spread.table, *([] if self.proposal is None else self.proposal.parameters())]
        others = [{"params": grids, "lr": 5e-3}, {"params": [self.exposure.logs], "lr": 3e-3}]
        return self.shape.groups() + self.cache.groups() + others

    def update(self, optimizer: torch.optim.Optimizer, rate: float) -> None:
        self.shape.before_step()
        optimizer.step()
        self.shape.after_step(rate)

    def width(self, progress: float) -> float:
        """Of the shell."""
        first, last = _FIRST_WIDTH * self.shape.solid.relief, _LAST_WIDTH * self.shape.unit
        return last * (first / last) ** (1 - min(progress / _SHARPENING, 1)) ** 2

    def soft_rays(self, rays: Rays, width: float) -> tuple[SoftRays, Tensor | float]:
        """And the loss of whatever placed their samples."""
        if self.proposal is None:
            return march_shell(self.shape, width, rays), 0.0
        soft, interlevel = self.proposal(self.shape, width, rays)
        return soft, _INTERLEVEL * interlevel

    @torch.no_grad()
    def _normals(self, positions: Tensor) -> Tensor:
        return -F.normalize(self.shape.slope(positions), dim=-1)

    def _diffuse(self, positions: Tensor) -> Tensor:
        return self.cache.matte(self.cache.grid(positions), self.lighting.codes[0]).clamp(0, 1)

    def radiance(self, positions: Tensor, directions: Tensor, codes: Tensor | None = None) -> Tensor:
        """The cache's linear radiance at points of the surface; by default as the first photo was lit."""
        codes = self.lighting.codes[0] if codes is None else codes
        return to_linear(self.cache(self.cache.grid(positions), self._normals(positions), directions, codes).srgb())

    def loss(self, step: int, progress: float) -> Loss:
        count = min(_FIRST_RAYS + step, self.options.rays)
        return self.soft_loss(step, count, self.width(progress), progress, _FIRST_PRIOR * min((step + 10) / 100, 1))

    def soft_loss(
        self,
        step: int,
        count: int,
        width: float,
        progress: float,
        prior: float,
        matte: Callable[[Tensor], Tensor] | None = None,
    ) -> Loss:
        """Render `count` pixels through the shell, from the cache.

        Args:
            progress: Of the stage.
            prior: A factor on the shape's prior.
            matte: How sure it is that a point is no mirror, from 0 to 1.
        """
        if step % _PRUNING_STEPS == 0:
            self.shape.prune(width)
        batch = self.sampler.draw(step, count)
        rays = self.pixels.rays(batch)
        soft, loss = self.soft_rays(rays, width)
        with torch.no_grad():
            centres = soft.mean(soft.positions)
        normals, features = self._normals(centres), soft.mean(self.cache.grid(soft.positions))
        colors = self.cache(features, normals, rays.directions, self.lighting.codes.index_select(0, batch.views))
        photo, errors = photo_loss(batch, self.exposure.srgb(colors.srgb(), batch), soft.alpha, _MASK)

        # A reflection seems to lie behind a convex surface, and would dig a crater to get there. So where the colour
        # changes with the view, its pull on the shape is weakened. This alters the gradient on purpose.
        spread, learning = self._spread(batch, centres, colors, soft.alpha.detach())
        trust = 1 / (1 + (spread / _SHINY) ** 4)
        trust = _LEAST_TRUST + (trust if matte is None else trust.maximum(matte(centres)))
        if soft.weights.requires_grad:
            per_sample = trust.index_select(0, soft.rays)
            soft.weights.register_hook(lambda gradient: gradient * per_sample)
        # Elsewhere the specular head must not explain away the parallax of a misplaced surface.
        sheen = 0.05 * ((colors.specular.square().mean(1) + 1e-5).sqrt() / 0.05).log1p()
        loss = loss + photo + learning + _MATTE * (sheen * trust * soft.alpha.detach()).mean()

        if len(soft.weights) > 0:
            draws = ops.draw_samples(
                soft.weights.detach(), soft.offsets, torch.rand_like(centres[:, :1]), uniform_share=0
            )
            here, reach = soft.positions[draws.indices[:, 0]], max(2 * self.shape.unit, width)
            terms = shape_prior(
                self.shape, self._diffuse, trust, here, normals, reach, self.options.smoothness, progress
            )
            # Where the colour has little say, the full prior would melt the shape.
            loss = loss + prior * (draws.weights[:, 0] * (0.3 + 0.7 * trust) * terms).mean()
            if self.options.distortion:
                loss = loss + self.options.distortion * soft.distortion(extent(self.pixels.hull.bounds))
        return Loss(loss, self.sampler.report(batch, errors))

    def _spread(self, batch: Batch, centres: Tensor, colors: Colors, alpha: Tensor) -> tuple[Tensor, Tensor]:
        """How far the photos usually are from the diffuse head around these points, and the loss that learns it."""
        spread = 0.2 * self.spread(centres)[:, 0]
        with torch.no_grad():
            found = (self.exposure.srgb(colors.srgb(specular=False), batch).clamp_max(1) - batch.srgb).abs().mean(1)
        return spread.detach(), ((spread - found).square() * (alpha > 0.9) * (batch.alpha >= OPAQUE)).mean()

    def finish(self) -> None:
        self.shape.prune(self.width(1))

    def scene(self) -> Scene:
        return Scene([Volume(self.shape.solid, color=lambda points, directions: self.radiance(points, directions))])
