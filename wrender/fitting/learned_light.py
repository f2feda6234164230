"""The environment map of a fit."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_COARSE = 2, 8, 32  # Heights
_RATE, _FINE_RATE = 3e-2, 1.2e-2
_FAINT = 0.3  # Detail below this costs its square, and so is spread out and not left as specks.


class LearnedLight(nn.Module):
    """A map whose logarithm is a sum of ever finer maps, so that broad light is found first and a sun can follow."""

    def __init__(self, height: int) -> None:
        super().__init__()
        self.levels = nn.ParameterList(torch.zeros(1, 3, h, 2 * h) for h in _COARSE)
        while (h := 2 * self.levels[-1].shape[2]) <= height:
            self.levels.append(torch.zeros(1, 1, h, 2 * h))  # Grey: in colour it would mostly fit noise.

    def groups(self) -> list[dict[str, Any]]:
        rates = [_RATE if level.shape[2] in _COARSE else _FINE_RATE for level in self.levels]
        return [{"params": [level], "lr": rate} for level, rate in zip(self.levels, rates, strict=True)]

    def forward(self) -> Tensor:
        """The texels, shape (H, W, 3)."""
        total, *finer = self.levels
        for level in finer:
            factor = level.shape[2] // total.shape[2]
            wrapped = F.interpolate(F.pad(total, (1, 1, 0, 0), "circular"), scale_factor=factor, mode="bilinear")
            total = wrapped[..., factor:-factor] + level
        return total[0].permute(1, 2, 0).exp()

    def detail(self) -> Tensor:
        """About an L1 norm of the finer levels, which is cheap for a few lamps and dear for noise."""
        return torch.stack([(level.square() + _FAINT**2).sqrt().mean() for level in list(self.levels)[1:]]).sum()


def tint(texels: Tensor) -> Tensor:
    """How far from grey a map is on the whole, counting the sky more than the ground."""
    theta = (torch.arange(len(texels), device=texels.device) + 0.5) * math.pi / len(texels)
    return ((theta.sin() * (1 + theta.cos())) @ texels.mean(1)).log().var(correction=0)
