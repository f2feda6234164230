"""The start of `flash-cache`: a rough shape, which condenses from a fog.

A surface that starts at the visual hull stays there if its colours are not trusted, and digs craters into metal if
they are. A fog has nothing to dig through.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from wrender import ops
from wrender.fitting.hull import Hull
from wrender.fitting.pixels import TrainingPixels
from wrender.fitting.priors import sketch_prior
from wrender.fitting.radiance_stage import RadianceStage, Recipe
from wrender.model.grids import lattice
from wrender.model.options import FlashCacheOptions
from wrender.ops.density import to_unit_cube

_AGREEMENT = 1e-3  # The weight that ties the predicted normals to the derived ones
_SHINY = 0.03  # The change of sRGB with direction at which a ray's colour has half its say on the geometry
_CARVING_VIEWS, _MARKING_RAYS = 24, 2**18


class SketchStage(RadianceStage):
    title = "sketch"
    most_steps = 1200  # With more, reflections dig dents into polished metal.
    recipe = Recipe(
        density_cell=1.6,
        coarsest=16,
        feature_cell=1.5,
        feature_rows=2**18,
        least_cells=80,
        last_width=0.46,
        small_width=0.29,
        sharpening=0.6,
        coarseness=1.0,
        gloss=2.0,
        fading=0.0,
        outlier=0.025,
        mask_weight=0.04,
        focus=0.7,
    )

    def __init__(self, pixels: TrainingPixels, options: FlashCacheOptions) -> None:
        super().__init__(pixels)
        self.recipe = self.recipe._replace(most_rays=options.rays)

    def shade(
        self, samples: ops.Samples, weights: Tensor, directions: Tensor, progress: float
    ) -> tuple[Tensor, Tensor | float]:
        radiance, density, mixing = self.glow.radiance, self.glow.density, weights.view_as(weights)
        features = radiance.mean_features(samples.positions, mixing, samples.offsets)
        normals = radiance.normals(features)
        # Given the colour's gradient, the normals would turn into three more features.
        srgb = radiance.srgb(features, normals.detach(), directions)
        if len(weights) == 0:
            return srgb, 0.0
        with torch.no_grad():  # As in `SurfaceStage`, this alters the gradient on purpose.
            turned = F.normalize(directions + 0.4 * torch.randn_like(directions), dim=-1)
            change = (radiance.srgb(features, normals, turned) - srgb).abs().mean(1)
            trust = (1 / (1 + (change / _SHINY).square())).index_select(0, samples.rays)
        mixing.register_hook(lambda gradient: gradient * trust)

        draws = ops.draw_samples(weights.detach(), samples.offsets, torch.rand_like(srgb[:, :1]), uniform_share=0)
        here, reach = samples.positions[draws.indices[:, 0]], max(2 * self.pixels.footprint, density.width)
        terms, derived = sketch_prior(self.glow, here, normals.detach(), reach, 0.4**progress)
        terms = terms + _AGREEMENT * (normals - derived).square().sum(-1)
        return srgb, min(0.1 + 5 * progress, 1) * (draws.weights[:, 0] * terms).mean()

    @torch.no_grad()
    def hull(self, cells: tuple[int, ...]) -> Hull:
        """The cells of the visual hull that no camera sees, or in which rays end, however thin the thing there."""
        field, pixels = self.glow.field(), self.pixels
        bounds, eyes = pixels.hull.bounds, pixels.cameras.poses[:, :3, 3]
        centres = lattice(bounds, cells, centres=True).view(-1, 3).to(eyes)
        hidden = F.interpolate(pixels.hull.inside[None, None].float(), cells).flatten().nonzero()[:, 0].to(eyes.device)
        for eye in eyes[torch.linspace(0, len(eyes) - 1, _CARVING_VIEWS).long().unique()]:
            points = centres[hidden]
            hidden = hidden[ops.transmittance(field, points, F.normalize(eye - points, dim=1)) < 0.5]
        inside = torch.zeros(cells, dtype=torch.bool, device=eyes.device)
        inside.view(-1)[hidden] = True

        tiles = torch.randint(len(pixels.tile_views()), (_MARKING_RAYS,), device=eyes.device).sort().values
        rays = pixels.rays(pixels.pick(tiles))
        distances, faint = (ops.free_flight(field, *rays, eyes.new_tensor(stopped)) for stopped in (0.7, 0.25))
        distances = distances.where(distances.isfinite(), faint)
        ends = to_unit_cube(torch.addcmul(*rays, distances[:, None])[distances.isfinite()], bounds)
        sizes = eyes.new_tensor(cells)
        inside[(ends * sizes).clamp(0 * sizes, sizes - 1).long().unbind(1)] = True
        return Hull(bounds, inside.cpu()) if inside.any() else pixels.hull
