"""The environment map of a fit."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_HEIGHTS = 2, 8, 32, 64


class LearnedLight(nn.Module):
    """A map whose logarithm is a sum of ever finer maps, so that broad light is found first and a sun can follow."""

    def __init__(self) -> None:
        super().__init__()
        # The finest level is grey: in colour it would mostly fit noise.
        channels = [3] * (len(_HEIGHTS) - 1) + [1]
        self.levels = nn.ParameterList(torch.zeros(1, c, h, 2 * h) for c, h in zip(channels, _HEIGHTS, strict=True))

    def forward(self) -> Tensor:
        """The texels, shape (H, W, 3)."""
        total, *finer = self.levels
        for level in finer:
            factor = level.shape[2] // total.shape[2]
            wrapped = F.interpolate(F.pad(total, (1, 1, 0, 0), "circular"), scale_factor=factor, mode="bilinear")
            total = wrapped[..., factor:-factor] + level
        return total[0].permute(1, 2, 0).exp()

    def detail(self) -> Tensor:
        """An L1 norm of the finer levels, which is cheap for a few lamps and dear for noise."""
        return torch.stack([level.abs().mean() for level in list(self.levels)[1:]]).sum()


def tint(texels: Tensor) -> Tensor:
    """How far from grey a map is on the whole, counting the sky more than the ground."""
    theta = (torch.arange(len(texels), device=texels.device) + 0.5) * math.pi / len(texels)
    return ((theta.sin() * (1 + theta.cos())) @ texels.mean(1)).log().var(correction=0)
