"""Hash grids with their parameters: features over a box, and a density that kernels can march."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from wrender import ops
from wrender.model.memory import remembered
from wrender.ops.density import Bounds, as_bounds, to_unit_cube

FLOOR_DEPTH = 3e-3  # A step that stops less of the light than this is empty.
_MAX_EXPONENT = 12.0  # Opaque at any step
_clearance = remembered(ops.clearance)


def extent(bounds: Bounds) -> float:
    """The longest side of a box."""
    return max(b - a for a, b in zip(*bounds, strict=True))


def cells_over(bounds: Bounds, resolution: float) -> tuple[int, ...]:
    """Cell counts that make near-cubic cells, with `resolution` of them along the longest side."""
    return tuple(max(1, round(resolution * (b - a) / extent(bounds))) for a, b in zip(*bounds, strict=True))


def lattice(bounds: Bounds, counts: Sequence[int], *, centres: bool = False) -> Tensor:
    """The corners, or the centres, of `counts` cells over a box, shape (X, Y, Z, 3)."""
    axes = [torch.linspace(a, b, n + 1) for a, b, n in zip(*bounds, counts, strict=True)]
    if centres:
        axes = [(axis[1:] + axis[:-1]) / 2 for axis in axes]
    return torch.stack(torch.meshgrid(*axes, indexing="ij"), dim=-1)


class HashGrid(nn.Module):
    """Features at world positions: (..., 3) to (..., levels × width)."""

    def __init__(self, bounds: Any, resolutions: Sequence[Sequence[int]], max_rows: int | None, width: int) -> None:
        super().__init__()
        self.bounds = as_bounds(bounds)
        self.layout = ops.HashLayout(resolutions, max_rows)
        self.table = nn.Parameter(torch.zeros(self.layout.rows, width))
        self.features = len(self.layout) * width

    def config(self) -> dict[str, Any]:
        """The constructor's arguments."""
        layout, width = self.layout, self.table.shape[1]
        return {"bounds": self.bounds, "resolutions": layout.resolutions, "max_rows": layout.max_rows, "width": width}

    def level(self, index: int) -> Tensor:
        """The rows of one level, detached, for editing in place."""
        return self.table.detach()[self.layout.offsets[index] : self.layout.offsets[index + 1]]

    def forward(self, positions: Tensor) -> Tensor:
        return ops.hash_encode(to_unit_cube(positions, self.bounds), self.table, self.layout).flatten(-2)


class ShellDensity(nn.Module):
    """The density exp(h / width) / width, where h(x) is a weighted sum of the levels of a scalar hash grid.

    Where h is the depth below a surface, this is an opaque shell about `width` thick. Nothing forces that: h is free
    to describe fog or fur as well. `occupied` marks the cells outside of which the density is zero. With a
    `relief`, as `ops.DensityField` describes it, the shell is taken to be infinitely thin: a solid.
    """

    amplitudes: Tensor
    occupied: Tensor

    def __init__(
        self, grid: dict[str, Any], cells: Sequence[int], width: float, step: float, relief: float = 0.0
    ) -> None:
        super().__init__()
        self.grid = HashGrid(**grid)
        self.width, self.step, self.relief = width, step, relief
        self.register_buffer("amplitudes", torch.ones(len(self.grid.layout)))
        self.register_buffer("occupied", torch.ones(tuple(cells), dtype=torch.bool))

    @staticmethod
    def from_distance(distance: Tensor, bounds: Any, width: float) -> "ShellDensity":
        """A shell around the zero set of an (X, Y, Z) grid of signed distances, which are negative inside."""
        cells = [n - 1 for n in distance.shape]
        grid = {"bounds": bounds, "resolutions": [cells], "max_rows": None, "width": 1}
        density = ShellDensity(grid, cells, width, step=2 * width).to(distance.device).requires_grad_(False)
        density.grid.level(0).copy_(-distance.reshape(-1, 1))
        density.occupied = ops.occupancy(density.field(), tuple(cells))
        return density

    def config(self) -> dict[str, Any]:
        sizes = {"width": self.width, "step": self.step, "relief": self.relief}
        return {"grid": self.grid.config(), "cells": self.occupied.shape} | sizes

    @property
    def bounds(self) -> Bounds:
        return self.grid.bounds

    def field(self, clearance: Tensor | None = None) -> ops.DensityField:
        """The density as it is now, for the marching ops. Giving the `clearance` saves a wait for the device."""
        return ops.DensityField(
            self.grid.table,
            self.grid.layout,
            self.amplitudes / self.width,
            self.bounds,
            self.step,
            bias=-math.log(self.width),
            exponential=True,
            floor=FLOOR_DEPTH / self.step,
            clearance=_clearance(self.occupied) if clearance is None else clearance,
            relief=self.relief,
        )

    def depth(self, positions: Tensor) -> Tensor:
        """h at (..., 3) positions, shape (...)."""
        return self.grid(positions) @ self.amplitudes

    def forward(self, positions: Tensor) -> Tensor:
        """The density at (..., 3) positions within the bounds, shape (...)."""
        density = (self.depth(positions) / self.width).clamp_max(_MAX_EXPONENT).exp() / self.width
        cells = positions.new_tensor(self.occupied.shape)
        cell = (to_unit_cube(positions.detach(), self.bounds) * cells).clamp(0 * cells, cells - 1).long()
        return density * self.occupied[cell.unbind(-1)]
