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

    readout: Tensor

    def __init__(self, grid: dict[str, Any], gloss_levels: int) -> None:
        super().__init__()
        self.grid, self.gloss_levels = HashGrid(**grid), gloss_levels
        self.bias = nn.Parameter(torch.tensor([0.0, 0.0, 0.0, 0.0, -3.0]))
        readout = torch.eye(5).repeat(len(self.grid.layout), 1)
        readout[5 * gloss_levels :, 3:] = 0
        self.register_buffer("readout", readout)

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
        return self.grid(positions) @ torch.eye(3).to(positions).repeat(len(self.grid.layout), 1)
