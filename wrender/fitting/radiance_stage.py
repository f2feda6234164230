"""Stage 1: geometry and outgoing radiance. It is the whole of `ngp`, and the cache of `flash-cache`."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from wrender import ops
from wrender.fitting.pixels import TrainingPixels
from wrender.fitting.sampler import PixelSampler
from wrender.fitting.stage import Loss, Stage
from wrender.model.grids import ShellDensity, cells_over, extent
from wrender.model.radiance import SHELL_DEPTH, RadianceField
from wrender.model.volume import Volume
from wrender.transport.scene import Scene

_STRIDE = 1.5  # The marching step, in widths of the shell
_OCCUPANCY_CELLS, _OCCUPANCY_STEPS = 128, 100
_SHARPENING_STEPS = 200  # The fewest in which the shell may narrow fully
_OPAQUE_ENOUGH = 0.85  # Of the photos' alpha
_FIRST_RAYS = 2048
_LEAST_CELL = 0.6  # Pixels


class Recipe(NamedTuple):
    """Cells are measured in pixels at the object."""

    density_cell: float
    least_cells: int  # Across the density of an object that is small in the photos
    feature_cell: float
    first_width: float  # Of the shell, as a share of the object's size
    fog: float  # The first density is exp(-fog) / width.
    last_width: float  # In the density's cells
    sharpening: float  # The share of the stage over which the shell narrows
    amplitude: float  # Of the density's level with 64 cells, in those cells
    falloff: float  # The power of the resolution by which the amplitudes fall
    mask_weight: float
    focus: float  # See `PixelSampler`.
    most_rays: int


class Rendered(NamedTuple):
    """What the R rays of a step found."""

    field: ops.DensityField
    directions: Tensor  # (R, 3)
    samples: ops.Samples
    weights: Tensor  # (N,), as they mix the features; alpha has its own path to the density
    features: Tensor  # (R, F)
    normals: Tensor  # (R, 3), predicted
    srgb: Tensor  # (R, 3)


class RadianceStage(Stage):
    """Fits the photos as closely as it can, within their visual hull."""

    title = "radiance"
    recipe = Recipe(
        density_cell=2.5,
        least_cells=200,
        feature_cell=1.5,
        first_width=1 / 64,
        fog=1.0,
        last_width=0.4,
        sharpening=0.4,
        amplitude=2.0,
        falloff=0.5,
        mask_weight=0.02,
        focus=1.0,
        most_rays=10240,
    )
    allowed: Tensor
    sharpness: Tensor

    def __init__(self, pixels: TrainingPixels) -> None:
        super().__init__()
        recipe, hull, size = self.recipe, pixels.hull, extent(pixels.hull.bounds)
        self.pixels, self.sampler = pixels, PixelSampler(pixels, recipe.focus)
        self.radiance = RadianceField(pixels.grid(24, recipe.feature_cell, levels=4, max_rows=2**18, width=8))

        cells, width = cells_over(hull.bounds, _OCCUPANCY_CELLS), recipe.first_width * size
        cell = min(recipe.density_cell, max(size / pixels.footprint / recipe.least_cells, _LEAST_CELL))
        self._widths = width, min(recipe.last_width * cell * pixels.footprint, width)
        grid = pixels.grid(16, cell, levels=4, max_rows=2**21, width=1)
        self.density = ShellDensity(grid, cells, width, _STRIDE * width)
        finest = torch.tensor([max(resolution) for resolution in grid["resolutions"]])
        self.density.amplitudes = recipe.amplitude * size / 64 * (64 / finest) ** recipe.falloff
        corners = [n + 1 for n in grid["resolutions"][1]]
        distance = F.interpolate(hull.signed_distance()[None, None], corners, mode="trilinear", align_corners=True)
        # A fog fills the hull, so that the first rays see into it and surfaces form where the photos agree.
        depth = -distance.clamp_min(0) - recipe.fog * width
        self.density.grid.level(1).copy_(depth.view(-1, 1) / self.density.amplitudes[1])
        self.register_buffer("allowed", F.interpolate(hull.inside[None, None].float(), cells)[0, 0].bool())
        self.density.occupied = self.allowed.clone()
        self.register_buffer("sharpness", torch.zeros(()))
        self.register_load_state_dict_post_hook(RadianceStage._set_width)

    def groups(self) -> list[dict[str, Any]]:
        table = self.radiance.grid.table
        return [
            {"params": [self.density.grid.table, table], "lr": 1e-2},
            {"params": [parameter for parameter in self.radiance.parameters() if parameter is not table], "lr": 5e-3},
        ]

    def _sharpen(self, progress: float, alpha: Tensor, true_alpha: Tensor) -> None:
        """Narrow the shell, but only gradually and while it is opaque: a fog that is narrowed vanishes for good."""
        wanted = (self.sharpness + 1 / _SHARPENING_STEPS).clamp_max(min(progress / self.recipe.sharpening, 1))
        self.sharpness = torch.where(
            alpha.sum() > _OPAQUE_ENOUGH * true_alpha.sum(), wanted.maximum(self.sharpness), self.sharpness
        )

    def _set_width(self, *_: Any) -> None:
        first, last = self._widths
        self.density.width = last * (first / last) ** (1 - float(self.sharpness)) ** 2
        self.density.step = _STRIDE * self.density.width

    def _prune(self) -> None:
        self.density.occupied = ops.occupancy(self.density.field(), self.allowed.shape) & self.allowed

    def loss(self, step: int, progress: float) -> Loss:
        self._set_width()
        if (step + 1) % _OCCUPANCY_STEPS == 0:
            self._prune()
        batch = self.sampler.draw(step, min(_FIRST_RAYS + 2 * step, self.recipe.most_rays))
        field, (origins, directions) = self.density.field(), self.pixels.rays(batch)
        samples = ops.march(field, origins, directions, jitter=torch.rand_like(batch.alpha), max_depth=SHELL_DEPTH)
        weights = ops.volume_weights(samples.density, samples.lengths, samples.offsets)
        alpha = ops.accumulate(weights, None, samples.offsets)
        self._sharpen(progress, alpha.detach(), batch.alpha)
        mixing = weights.view_as(weights)
        features = self.radiance.mean_features(samples, mixing)
        normals = self.radiance.normals(features)
        # Given the colour's gradient, the normals would turn into three more features.
        srgb = self.radiance.srgb(features, normals.detach(), directions)

        shown = torch.where(batch.srgb == 1, srgb.clamp_max(1), srgb)  # A clipped pixel is only a lower bound.
        behind = torch.rand_like(srgb)  # Against a fixed background, a hole could stand in for that colour.
        error = (shown - behind) * alpha[:, None] - (batch.srgb - behind) * batch.alpha[:, None]
        loss = 0.1 * F.smooth_l1_loss(error, torch.zeros_like(error), beta=0.025)
        loss = loss + self.recipe.mask_weight * F.smooth_l1_loss(alpha, batch.alpha, beta=0.2)
        if len(weights) > 0:
            loss = loss + self.prior(Rendered(field, directions, samples, mixing, features, normals, srgb), progress)
        return Loss(loss, self.sampler.report(batch, error.detach().square().mean(1)))

    def prior(self, rendered: Rendered, progress: float) -> Tensor | float:
        """What is asked of the geometry besides matching the photos."""
        return 0.0

    def finish(self) -> None:
        self._set_width()
        self._prune()

    def scene(self) -> Scene:
        return Scene([Volume(self.density, color=self.radiance)])
