"""Flash Cache's fast cache: incoming light without marching, good enough to be a control variate."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from wrender.model.grids import HashGrid, extent
from wrender.model.radiance import mlp

_POINTS = 8


class FastCache(nn.Module):
    """Predicts eight distances and weights along a ray, reads a small grid there, and decodes once.

    Args:
        origin_grid: The arguments of a `HashGrid` for where rays start.
        feature_grid: Those of one for where they end.
    """

    distances: Tensor

    def __init__(self, origin_grid: dict[str, Any], feature_grid: dict[str, Any], hidden: int = 32) -> None:
        super().__init__()
        self.origins, self.features = HashGrid(**origin_grid), HashGrid(**feature_grid)
        self.from_origin, self.from_direction = nn.Linear(self.origins.features, hidden), nn.Linear(3, hidden)
        self.placer = mlp(hidden, hidden, 2 * _POINTS + 1)  # The last weight is that of escaping.
        self.decoder = mlp(self.features.features, 16, 3)
        for grid in self.origins, self.features:
            nn.init.uniform_(grid.table, -1e-2, 1e-2)
        nn.init.normal_(self.from_direction.weight, std=1.5)
        self.register_buffer("distances", extent(self.features.bounds) * torch.linspace(0.2, 0.9, _POINTS).square())

    def forward(self, origins: Tensor, directions: Tensor) -> tuple[Tensor, Tensor]:
        """For (N, 3) origins and (N, M, 3) directions: the objects' premultiplied radiance and (N, M) opacity."""
        placed = self.placer((self.from_origin(self.origins(origins))[:, None] + self.from_direction(directions)).sin())
        weights = placed[..., _POINTS:].softmax(-1)[..., :_POINTS]
        distances = self.distances * (1 + 0.5 * placed[..., :_POINTS].tanh())
        points = torch.addcmul(origins[:, None, None], directions[:, :, None], distances[..., None])
        mixed = (weights[..., None] * self.features(points)).sum(2)
        opacity = weights.sum(-1)
        return opacity[..., None] * (3 * self.decoder(mixed) - 1).clamp_max(10).exp(), opacity


def fast_cache_loss(radiance: Tensor, opacity: Tensor, true_radiance: Tensor, hit: Tensor, weights: Tensor) -> Tensor:
    """Squared errors, weighed as the correction weighs its rays. In linear values, since that is its variance."""
    errors = (weights * (radiance - true_radiance)).square().mean()
    scale = (weights * true_radiance).square().mean() + 1e-12
    return errors / scale + 0.5 * F.mse_loss(opacity, hit.to(opacity))
