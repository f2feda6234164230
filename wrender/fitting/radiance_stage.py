"""The `ngp` method: a density and its outgoing radiance."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from wrender import ops
from wrender.fitting.glow import OCCUPANCY_STEPS, Glow, glow_groups
from wrender.fitting.photo_loss import Exposure, photo_loss
from wrender.fitting.pixels import TrainingPixels
from wrender.fitting.sampler import PixelSampler
from wrender.fitting.stage import Loss, Stage
from wrender.model.grids import cells_over, extent
from wrender.transport.scene import Scene

_OCCUPANCY_CELLS = 128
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
    sharpness: Tensor

    def __init__(self, pixels: TrainingPixels) -> None:
        super().__init__()
        hull, size = pixels.hull, extent(pixels.hull.bounds)
        self.pixels, self.sampler = pixels, PixelSampler(pixels, focus=1.0)
        self.exposure = Exposure(pixels)
        cells, width = cells_over(hull.bounds, _OCCUPANCY_CELLS), _FIRST_WIDTH * size
        cell = min(_DENSITY_CELL, max(size / pixels.footprint / _LEAST_CELLS, _LEAST_CELL))
        self.glow = Glow(
            pixels.grid(16, cell, levels=4, max_rows=2**21, width=1),
            pixels.grid(24, _FEATURE_CELL, levels=4, max_rows=2**18, width=8),
            F.interpolate(hull.inside[None, None].float(), cells)[0, 0].bool(),
            (width, min(_LAST_WIDTH * cell * pixels.footprint, width)),
        )
        # A fog fills the hull, so that the first rays see into it and surfaces form where the photos agree.
        self.glow.fill(-self.glow.resampled(hull.signed_distance(), level=1).clamp_min(0) - width, level=1)
        self.register_buffer("sharpness", torch.zeros(()))
        self.register_load_state_dict_post_hook(RadianceStage._narrow)

    def groups(self) -> list[dict[str, Any]]:
        return glow_groups([self.glow], self.exposure)

    def _sharpen(self, progress: float, alpha: Tensor, true_alpha: Tensor) -> None:
        """Narrow the shell, but only gradually and while it is opaque: a fog that is narrowed vanishes for good."""
        wanted = (self.sharpness + 1 / _SHARPENING_STEPS).clamp_max(min(progress / _SHARPENING, 1))
        self.sharpness = torch.where(
            alpha.sum() > _OPAQUE_ENOUGH * true_alpha.sum(), wanted.maximum(self.sharpness), self.sharpness
        )

    def _narrow(self, *_: Any) -> None:
        self.glow.narrow(float(self.sharpness))

    def loss(self, step: int, progress: float) -> Loss:
        self._narrow()
        if (step + 1) % OCCUPANCY_STEPS == 0:
            self.glow.prune()
        batch = self.sampler.draw(step, min(_FIRST_RAYS + 2 * step, _MOST_RAYS))
        origins, directions = self.pixels.rays(batch)
        samples, weights = self.glow.march(origins, directions)
        alpha = ops.accumulate(weights, None, samples.offsets)
        self._sharpen(progress, alpha.detach(), batch.alpha)
        srgb = self.glow.srgb(samples, weights, directions)
        loss, errors = photo_loss(batch, self.exposure.srgb(srgb, batch), alpha, _MASK_WEIGHT)
        return Loss(loss, self.sampler.report(batch, errors))

    def finish(self) -> None:
        self._narrow()
        self.glow.prune()

    def scene(self) -> Scene:
        return Scene([self.glow.volume()])
