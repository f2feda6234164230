"""The hash-grid radiance field: the `ngp` model."""

from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from wrender import ops
from wrender.io.color import to_linear, unpremultiply
from wrender.model.grids import HashGrid

SHELL_DEPTH = 6.0  # Camera rays stop at this optical depth; what lies behind it weighs a quarter of a percent.
_WAVES = 16


def mlp(*sizes: int) -> nn.Sequential:
    """Linear layers of these sizes, with ReLU between them."""
    layers = [layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), nn.ReLU(inplace=True))]
    return nn.Sequential(*layers[:-1])


class RadianceField(nn.Module):
    """Outgoing radiance and predicted normals, from hashed features.

    Features are averaged along a ray and decoded once. The decoder sees the mirror direction about the predicted
    normal, so that highlights need no false geometry, and it puts out sRGB values, which may exceed one.
    """

    def __init__(self, grid: dict[str, Any], hidden: int = 64) -> None:
        super().__init__()
        self.grid, self.hidden = HashGrid(**grid), hidden
        self.normal_head = nn.Linear(self.grid.features, 3)
        self.waves = nn.Linear(3, _WAVES)
        self.decoder = mlp(self.grid.features + _WAVES + 7, hidden, hidden, 3)
        nn.init.uniform_(self.grid.table, -1e-4, 1e-4)
        nn.init.normal_(self.waves.weight, std=2.0)
        nn.init.uniform_(self.waves.bias, -torch.pi, torch.pi)

    def config(self) -> dict[str, Any]:
        return {"grid": self.grid.config(), "hidden": self.hidden}

    def mean_features(self, samples: ops.Samples, weights: Tensor) -> Tensor:
        """For each ray, the weighted mean of its samples' features."""
        total = ops.accumulate(weights, self.grid(samples.positions), samples.offsets)
        return unpremultiply(total, ops.accumulate(weights, None, samples.offsets))

    def normals(self, features: Tensor) -> Tensor:
        return F.normalize(self.normal_head(features), dim=-1)

    def srgb(self, features: Tensor, normals: Tensor, directions: Tensor) -> Tensor:
        """The encoded colour seen by rays that travel along `directions`."""
        cosine = (normals * directions).sum(-1, keepdim=True)
        mirror = directions - 2 * cosine * normals
        inputs = torch.cat([features, self.waves(mirror).sin(), directions, normals, cosine], dim=-1)
        return F.softplus(self.decoder(inputs), beta=4)

    def decode(self, features: Tensor, directions: Tensor) -> Tensor:
        """Linear radiance."""
        return to_linear(self.srgb(features, self.normals(features), directions))

    def forward(self, positions: Tensor, directions: Tensor) -> Tensor:
        """The linear radiance that rays travelling along `directions` find at `positions`."""
        return self.decode(self.grid(positions), directions)
