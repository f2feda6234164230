"""The `ngp` method: a density and its outgoing radiance."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from wrender import ops
from wrender.fitting.photo_loss import Exposure, photo_loss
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
_MOST_RAYS = 10240
_DENSITY_CELL, _LEAST_CELL, _FEATURE_CELL = 2.5, 0.6, 1.5  # In pixels at the object
_LEAST_CELLS = 200  # Across the density of an object that is small in the photos
_FIRST_WIDTH = 1 / 64  # Of the shell, as a share of the object's size
_LAST_WIDTH = 0.4  # In the density's cells
_SHARPENING = 0.4  # The share of the stage over which the shell narrows
_MASK_WEIGHT = 0.02


class RadianceStage(Stage):
    """Fits the photos as closely as it can, within their visual hull."""

    title = "radiance"
    allowed: Tensor
    sharpness: Tensor

    def __init__(self, pixels: TrainingPixels) -> None:
        super().__init__()
        hull, size = pixels.hull, extent(pixels.hull.bounds)
        self.pixels, self.sampler = pixels, PixelSampler(pixels, focus=1.0)
        self.exposure = Exposure(pixels)
        self.radiance = RadianceField(pixels.grid(24, _FEATURE_CELL, levels=4, max_rows=2**18, width=8))

        cells, width = cells_over(hull.bounds, _OCCUPANCY_CELLS), _FIRST_WIDTH * size
        cell = min(_DENSITY_CELL, max(size / pixels.footprint / _LEAST_CELLS, _LEAST_CELL))
        self._widths = width, min(_LAST_WIDTH * cell * pixels.footprint, width)
        grid = pixels.grid(16, cell, levels=4, max_rows=2**21, width=1)
        self.density = ShellDensity(grid, cells, width, _STRIDE * width)
        finest = torch.tensor([max(resolution) for resolution in grid["resolutions"]])
        self.density.amplitudes = size / 32 * (64 / finest).sqrt()
        corners = [n + 1 for n in grid["resolutions"][1]]
        distance = F.interpolate(hull.signed_distance()[None, None], corners, mode="trilinear", align_corners=True)
        # A fog fills the hull, so that the first rays see into it and surfaces form where the photos agree.
        depth = -distance.clamp_min(0) - width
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
            {"params": [self.exposure.logs], "lr": 3e-3},
        ]

    def _sharpen(self, progress: float, alpha: Tensor, true_alpha: Tensor) -> None:
        """Narrow the shell, but only gradually and while it is opaque: a fog that is narrowed vanishes for good."""
        wanted = (self.sharpness + 1 / _SHARPENING_STEPS).clamp_max(min(progress / _SHARPENING, 1))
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
        batch = self.sampler.draw(step, min(_FIRST_RAYS + 2 * step, _MOST_RAYS))
        field, (origins, directions) = self.density.field(), self.pixels.rays(batch)
        samples = ops.march(field, origins, directions, jitter=torch.rand_like(batch.alpha), max_depth=SHELL_DEPTH)
        weights = ops.volume_weights(samples.density, samples.lengths, samples.offsets)
        alpha = ops.accumulate(weights, None, samples.offsets)
        self._sharpen(progress, alpha.detach(), batch.alpha)
        features = self.radiance.mean_features(samples, weights)
        srgb = self.radiance.srgb(features, self.radiance.normals(features).detach(), directions)
        loss, errors = photo_loss(batch, self.exposure.srgb(srgb, batch), alpha, _MASK_WEIGHT)
        return Loss(loss, self.sampler.report(batch, errors))

    def finish(self) -> None:
        self._set_width()
        self._prune()

    def scene(self) -> Scene:
        return Scene([Volume(self.density, color=self.radiance)])
