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
    normal, which is the same everywhere unless it is trained. It puts out sRGB values, which may exceed one.
    The higher `gloss` is, the faster the colour can change with the direction when training starts.
    """

    def __init__(self, grid: dict[str, Any], hidden: int = 64, gloss: float = 2.0) -> None:
        super().__init__()
        self.grid, self.hidden = HashGrid(**grid), hidden
        self.normal_head = nn.Linear(self.grid.features, 3)
        self.waves = nn.Linear(3, _WAVES)
        self.decoder = mlp(self.grid.features + _WAVES + 7, hidden, hidden, 3)
        if self.grid.table.is_meta:  # As while a file is loaded. Drawing numbers there takes seconds to import.
            return
        nn.init.uniform_(self.grid.table, -1e-4, 1e-4)
        nn.init.zeros_(self.normal_head.weight)
        nn.init.normal_(self.waves.weight, std=gloss)
        nn.init.uniform_(self.waves.bias, -torch.pi, torch.pi)

    @torch.no_grad()
    def pass_colors(self) -> None:
        """Have three units of each layer hand on the sum of the levels' first three features, as the colour.

        A blend of features is then about a blend of colours, which gives the density a truer gradient.
        """
        first, second, last = (layer for layer in self.decoder if isinstance(layer, nn.Linear))
        levels, width = len(self.grid.layout), self.grid.table.shape[1]
        first.weight[:3], second.weight[:3], second.weight[:, :3] = 0, 0, 0
        first.weight[:3, : self.grid.features] = torch.eye(3, width).repeat(1, levels)
        second.weight[:3, :3] = last.weight[:, :3] = torch.eye(3)
        first.bias[:3], second.bias[:3], last.bias[:] = 1, 0, -0.7

    def config(self) -> dict[str, Any]:
        return {"grid": self.grid.config(), "hidden": self.hidden}

    def mean_features(self, positions: Tensor, weights: Tensor, offsets: Tensor) -> Tensor:
        """For each ray, the weighted mean of its samples' features."""
        total = ops.accumulate(weights, self.grid(positions), offsets)
        return unpremultiply(total, ops.accumulate(weights, None, offsets))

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
