"""The `ngp` method: a density and its outgoing radiance."""

from typing import Any, NamedTuple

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
_NARROWING_STEPS = 5  # Between two changes of its width, each of which waits for the device
_OPAQUE_ENOUGH = 0.85  # Of the photos' alpha
_FIRST_RAYS = 2048
_LEAST_CELL = 0.6  # Pixels


class Recipe(NamedTuple):
    """Cells are measured in pixels at the object."""

    density_cell: float = 1.5
    coarsest: int = 24  # Cells across the density's first level
    least_cells: int = 200  # Across the density of an object that is small in the photos
    feature_cell: float = 1.2
    feature_rows: int = 2**19
    first_width: float = 1 / 100  # Of the shell, as a share of the object's size
    last_width: float = 1.0  # In pixels
    small_width: float = 0.4  # The same at most, in the cells that `least_cells` asks for
    fog: float = 2.3  # The first density is exp(-fog) / width.
    sharpening: float = 0.2  # The share of the stage over which the shell narrows
    coarseness: float = 0.0  # See `Glow`.
    gloss: float = 4.0  # See `Glow`.
    fading: float = 2e-3  # Of the finest density and the features, each step at the highest rate
    outlier: float = 0.1  # See `photo_loss`.
    mask_weight: float = 0.02
    focus: float = 1.0  # See `PixelSampler`.
    most_rays: int = 10240


class RadianceStage(Stage):
    """Fits the photos as closely as it can, within their visual hull."""

    title = "radiance"
    recipe = Recipe()
    sharpness: Tensor

    def __init__(self, pixels: TrainingPixels) -> None:
        super().__init__()
        recipe, hull, size = self.recipe, pixels.hull, extent(pixels.hull.bounds)
        self.pixels, self.sampler = pixels, PixelSampler(pixels, recipe.focus)
        self.exposure = Exposure(pixels)
        cells, width = cells_over(hull.bounds, _OCCUPANCY_CELLS), recipe.first_width * size
        small_cell = max(size / pixels.footprint / recipe.least_cells, _LEAST_CELL)
        cell, last_width = min(recipe.density_cell, small_cell), min(recipe.last_width, recipe.small_width * small_cell)
        self.glow = Glow(
            pixels.grid(recipe.coarsest, cell, levels=4, max_rows=2**21, width=1),
            pixels.grid(recipe.coarsest + 8, recipe.feature_cell, levels=4, max_rows=recipe.feature_rows, width=8),
            F.interpolate(hull.inside[None, None].float(), cells)[0, 0].bool(),
            (width, min(last_width * pixels.footprint, width)),
            recipe.coarseness,
            recipe.gloss,
        )
        # A fog fills the hull, so that the first rays see into it and surfaces form where the photos agree.
        self.glow.fill(-self.glow.resampled(hull.signed_distance(), level=1).clamp_min(0) - recipe.fog * width, level=1)
        self.register_buffer("sharpness", torch.zeros(()))
        self.register_load_state_dict_post_hook(RadianceStage._narrow)

    def groups(self) -> list[dict[str, Any]]:
        return glow_groups([self.glow], self.exposure, self.recipe.fading)

    def update(self, optimizer: torch.optim.Optimizer, rate: float) -> None:
        optimizer.step()
        self.glow.fade(rate * self.recipe.fading)

    def _sharpen(self, progress: float, alpha: Tensor, true_alpha: Tensor) -> None:
        """Narrow the shell, but only gradually and while it is opaque: a fog that is narrowed vanishes for good."""
        wanted = (self.sharpness + _NARROWING_STEPS / _SHARPENING_STEPS).clamp_max(
            min(progress / self.recipe.sharpening, 1)
        )
        self.sharpness = torch.where(
            alpha.sum() > _OPAQUE_ENOUGH * true_alpha.sum(), wanted.maximum(self.sharpness), self.sharpness
        )

    def _narrow(self, *_: Any) -> None:
        self.glow.narrow(float(self.sharpness))

    def loss(self, step: int, progress: float) -> Loss:
        if step % _NARROWING_STEPS == 0:
            self._narrow()
        if (step + 1) % OCCUPANCY_STEPS == 0:
            self.glow.prune()
        batch = self.sampler.draw(step, min(_FIRST_RAYS + 2 * step, self.recipe.most_rays))
        origins, directions = self.pixels.rays(batch)
        samples, weights = self.glow.march(origins, directions)
        alpha = ops.accumulate(weights, None, samples.offsets)
        if (step + 1) % _NARROWING_STEPS == 0:
            self._sharpen(progress, alpha.detach(), batch.alpha)
        srgb, prior = self.shade(samples, weights, directions, progress)
        loss, errors = photo_loss(
            batch, self.exposure.srgb(srgb, batch), alpha, self.recipe.mask_weight, self.recipe.outlier
        )
        return Loss(loss + prior, self.sampler.report(batch, errors))

    def shade(
        self, samples: ops.Samples, weights: Tensor, directions: Tensor, progress: float
    ) -> tuple[Tensor, Tensor | float]:
        """Each ray's colour; and a loss on the density besides that of the photos."""
        return self.glow.srgb(samples, weights, directions), 0.0

    def finish(self) -> None:
        self._narrow()
        self.glow.prune()

    def scene(self) -> Scene:
        return Scene([self.glow.volume()])
