"""Flash Cache's volume cache: the radiance that leaves the surface, as a diffuse and a specular head."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from wrender.model.grids import HashGrid
from wrender.model.radiance import mlp

_WAVES = 16


class Colors(NamedTuple):
    """The two heads' outputs, each (N, 3). They add up before they are made positive."""

    diffuse: Tensor
    specular: Tensor

    def srgb(self, specular: bool = True) -> Tensor:
        return F.softplus(self.diffuse + self.specular if specular else self.diffuse, beta=10)


class VolumeCache(nn.Module):
    """The diffuse head is linear in hashed features. The specular head also sees the mirror direction.

    Both depend on a code of `lightings` numbers that tells how a photo was lit.
    """

    def __init__(self, grid: dict[str, Any], hidden: int, lightings: int) -> None:
        super().__init__()
        self.grid = HashGrid(**grid)
        self.diffuse, self.waves = nn.Linear(self.grid.features, 3 * lightings), nn.Linear(3, _WAVES)
        self.specular = mlp(self.grid.features + _WAVES + 7 + lightings, hidden, hidden, 3)
        nn.init.uniform_(self.grid.table, -1e-4, 1e-4)
        nn.init.zeros_(self.diffuse.bias)
        nn.init.normal_(self.waves.weight, std=2.0)
        nn.init.uniform_(self.waves.bias, -torch.pi, torch.pi)
        with torch.no_grad():
            for parameter in self.specular[-1].parameters():
                parameter.mul_(0.1)

    def groups(self) -> list[dict[str, Any]]:
        networks = [parameter for parameter in self.parameters() if parameter is not self.grid.table]
        return [{"params": [self.grid.table], "lr": 1e-2}, {"params": networks, "lr": 5e-3}]

    def matte(self, features: Tensor, codes: Tensor) -> Tensor:
        """The diffuse head alone."""
        return (self.diffuse(features).unflatten(1, (-1, 3)) * codes[..., None]).sum(1) + 0.4

    def forward(self, features: Tensor, normals: Tensor, directions: Tensor, codes: Tensor) -> Colors:
        """For rays that travel along `directions`. Codes have shape (N, lightings) or (lightings,)."""
        cosine = torch.linalg.vecdot(normals, directions)[:, None]
        mirror, codes = directions - 2 * cosine * normals, codes.expand(len(features), -1)
        inputs = torch.cat([features, self.waves(mirror).sin(), directions, normals, cosine, codes], dim=-1)
        return Colors(self.matte(features, codes), self.specular(inputs))
