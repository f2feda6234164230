"""Learned materials and normals."""

from typing import Any

import torch
from torch import Tensor, nn

from wrender.model.grids import HashGrid
from wrender.model.materials import Finish, Material

MIN_ROUGHNESS = 0.06


class MaterialField(Material):
    """Albedo, roughness and metalness, as sigmoids of the summed levels of a hash grid with five features.

    Only the first `gloss_levels` levels say anything about roughness and metalness, which photos show far less
    clearly than colour.
    """

    bias: Tensor
    readout: Tensor

    def __init__(self, grid: dict[str, Any], gloss_levels: int) -> None:
        super().__init__()
        self.grid, self.gloss_levels = HashGrid(**grid), gloss_levels
        self.register_buffer("bias", torch.tensor([0.0, 0.0, 0.0, -0.6, -4.0]))
        self.register_buffer("readout", torch.empty(5 * len(self.grid.layout), 5))
        if not self.readout.is_meta:  # As while a file is loaded. Arithmetic there takes seconds to import.
            self.reveal(len(self.grid.layout))

    def reveal(self, levels: float, gloss: float = 1.0) -> None:
        """Use only so many of the coarsest levels; a fraction fades the next one in.

        `gloss` likewise fades in everything that the grid says about roughness and metalness.
        """
        level = torch.arange(len(self.grid.layout), device=self.bias.device)
        gains = (levels - level).clamp(0, 1)[:, None].repeat(1, 5).to(self.bias)
        gains[:, 3:] *= gloss * (level < self.gloss_levels)[:, None]
        self.readout = gains.diag_embed().flatten(0, 1)

    def config(self) -> dict[str, Any]:
        return {"grid": self.grid.config(), "gloss_levels": self.gloss_levels}

    def forward(self, positions: Tensor) -> Finish:
        values = torch.addmm(self.bias, self.grid(positions), self.readout).sigmoid()
        roughness = MIN_ROUGHNESS + (1 - MIN_ROUGHNESS) * values[:, 3]
        return Finish(values[:, :3], roughness, values[:, 4], values.new_ones(()).expand(len(values)))


class NormalField(nn.Module):
    """Predicted normals, not yet normalised: the summed levels of a hash grid with three features."""

    def __init__(self, grid: dict[str, Any]) -> None:
        super().__init__()
        self.grid = HashGrid(**grid)

    def config(self) -> dict[str, Any]:
        return {"grid": self.grid.config()}

    def forward(self, positions: Tensor) -> Tensor:
        summing = torch.eye(3, dtype=positions.dtype, device=positions.device).repeat(len(self.grid.layout), 1)
        return self.grid(positions) @ summing  # Faster than a sum over so short an axis
