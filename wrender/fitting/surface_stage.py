"""Stage 1 as `flash-cache` needs it: with a thin, smooth surface, and with normals that can be shaded."""

import torch
import torch.nn.functional as F
from torch import Tensor

from wrender import ops
from wrender.fitting.radiance_stage import RadianceStage, Recipe, Rendered

_AGREEMENT, _EIKONAL, _SMOOTHNESS = 1e-3, 1e-3, 1.5e-2  # Weights
_CREASE = 0.1  # Radians. Beyond this, bending further costs less and less, so flat faces may meet at sharp edges.
_SHINY = 0.03  # The change of sRGB with direction at which a ray's colour has half its say on the geometry


class SurfaceStage(RadianceStage):
    title = "geometry"
    recipe = Recipe(
        density_cell=1.4,
        least_cells=80,
        feature_cell=1.0,
        first_width=1 / 100,
        fog=2.3,
        last_width=0.29,
        sharpening=0.6,
        amplitude=3.0,
        falloff=1.0,
        mask_weight=0.04,
        focus=0.7,
        most_rays=6144,
    )

    def prior(self, rendered: Rendered, progress: float) -> Tensor:
        """Tie the predicted normals to the derived ones, and keep the density a smooth function of depth."""
        self._distrust_reflections(rendered)
        samples, predicted = rendered.samples, rendered.normals
        u = torch.rand_like(predicted[:, :2])
        draws = ops.draw_samples(rendered.weights.detach(), samples.offsets, u[:, :1], uniform_share=0)
        here = samples.positions[draws.indices[:, 0]]
        # Neighbours lie mostly along the surface, from two to fifteen pixels away.
        offset = max(2 * self.pixels.footprint, self.density.width) * (2 * u[:, 1:]).exp() * torch.randn_like(here)
        offset -= 0.8 * predicted.detach() * torch.linalg.vecdot(offset, predicted.detach())[:, None]

        slopes = ops.density_slope(rendered.field, torch.stack([here, here + offset])) * -self.density.width
        steepness = slopes.norm(dim=-1, keepdim=True)
        derived, nearby = slopes / (steepness + 1e-2)
        bend = ((derived - nearby).square().sum(-1) + 1e-4).sqrt()
        terms = (
            _AGREEMENT * (predicted - derived).square().sum(-1)
            + _EIKONAL * (steepness[..., 0] - 1).square().mean(0)
            + _SMOOTHNESS * 0.4**progress * _CREASE * (bend / _CREASE).log1p()
        )
        return min(0.1 + 5 * progress, 1) * (draws.weights[:, 0] * terms).mean()

    @torch.no_grad()
    def _distrust_reflections(self, rendered: Rendered) -> None:
        """Weaken the colour's pull on the geometry where it depends on the view. This alters the gradient on purpose.

        A reflection seems to lie behind a convex surface, and would dig a crater to get there.
        """
        turned = F.normalize(rendered.directions + 0.4 * torch.randn_like(rendered.directions), dim=-1)
        change = (self.radiance.srgb(rendered.features, rendered.normals, turned) - rendered.srgb).abs().mean(1)
        trust = (1 / (1 + (change / _SHINY).square())).index_select(0, rendered.samples.rays)
        rendered.weights.register_hook(lambda gradient: gradient * trust)
