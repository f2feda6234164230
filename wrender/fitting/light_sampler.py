"""Flash Cache's occlusion-aware sampler: at each point, lobes that aim at where its light comes from."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from wrender import ops
from wrender.model.grids import HashGrid, extent
from wrender.model.radiance import mlp

_FIRST_KAPPA, _MAX_KAPPA = 4.0, 2000.0
_FLOOR = 1e-2  # Added to the density in the loss, so that one stray ray cannot throw the lobes about


class Lobes(NamedTuple):
    """The arguments of the vMF ops, for N points."""

    means: Tensor  # (N, K, 3)
    kappas: Tensor  # (N, K)
    weights: Tensor  # (N, K)


class LightSampler(nn.Module):
    """Each lobe aims at a position, so that one lobe can follow a nearby lamp from every point that sees it.

    Args:
        grid: The arguments of a `HashGrid` over the object.
        lobes: How many each point has.
    """

    centre: Tensor

    def __init__(self, grid: dict[str, Any], lobes: int, hidden: int = 32) -> None:
        super().__init__()
        self.grid = HashGrid(**grid)
        self.head = mlp(self.grid.features, hidden, 5 * lobes)
        nn.init.uniform_(self.grid.table, -1e-2, 1e-2)
        first = torch.cat([F.normalize(torch.randn(lobes, 3)) * (0.3 + torch.rand(lobes, 1)), torch.zeros(lobes, 2)], 1)
        self.head[-1].bias = nn.Parameter(first.flatten())
        self.register_buffer("centre", torch.tensor(self.grid.bounds).mean(0))

    def forward(self, positions: Tensor) -> Lobes:
        outputs = self.head(self.grid(positions)).unflatten(1, (-1, 5))
        means = F.normalize(outputs[..., :3] - ((positions - self.centre) / extent(self.grid.bounds))[:, None], dim=-1)
        kappas = _MAX_KAPPA * (3 * outputs[..., 3] + torch.tensor(_FIRST_KAPPA / _MAX_KAPPA).logit()).sigmoid()
        return Lobes(means, kappas, (3 * outputs[..., 4]).softmax(1))


def sampler_loss(lobes: Lobes, directions: Tensor, contributions: Tensor) -> Tensor:
    """The cross-entropy from the integrand to the lobes, given (N, M) rays that were traced anyway.

    A contribution is the integrand over the density that it was drawn with. The paper matches sRGB values instead,
    which flattens a small lamp to little more than its surroundings.
    """
    shares = contributions.detach() / (contributions.detach().sum() + 1e-12)
    return -(shares * (ops.vmf_mixture_pdf(directions, *lobes) + _FLOOR).log()).sum()
