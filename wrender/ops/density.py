"""Density fields that the marching kernels can read, and their occupancy grids."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from wrender.ops._bridge import kernels, launch
from wrender.ops._checks import check, needs_gradient, require
from wrender.ops._tracing import cached_or_traced
from wrender.ops.hash_grid import HashLayout, hash_encode_gradient, level_records

Bounds = tuple[tuple[float, ...], tuple[float, ...]]
MAX_STEPS = 2**20  # Along the diagonal of the bounds


def _as_corner(corner: Any) -> tuple[float, ...]:
    numbers = corner if isinstance(corner, (tuple, list)) else [corner] * 3
    if len(numbers) == 3 and all(isinstance(x, (int, float)) for x in numbers):  # These stay numbers when compiled.
        return tuple(float(x) for x in numbers)
    return tuple(torch.as_tensor(corner, dtype=torch.float64, device="cpu").expand(3).tolist())


def as_bounds(bounds: Any) -> Bounds:
    """A box from its lowest and highest corner, each one number or three."""
    try:
        corners = list(bounds)
        low, high = (_as_corner(corner) for corner in corners)
    except (TypeError, ValueError, RuntimeError):
        raise ValueError(f"bounds must be two corners of one or three numbers each, but is {bounds}") from None
    if any(isinstance(corner, Tensor) and needs_gradient(corner) for corner in corners):
        raise NotImplementedError("bounds requires a gradient, but a box is a constant; detach it")
    if not all(-math.inf < a < b < math.inf for a, b in zip(low, high, strict=True)):
        raise ValueError(f"bounds must be finite, with the low corner below the high one, but is {(low, high)}")
    return low, high


@cached_or_traced
def _box(bounds: Bounds, dtype: torch.dtype, device: torch.device) -> tuple[Tensor, Tensor]:
    low, high = torch.tensor(bounds, dtype=torch.float64)
    return low.to(device, dtype), (1 / (high - low)).to(device, dtype)


def unit_scale(bounds: Bounds, like: Tensor) -> Tensor:
    """The factor by which `to_unit_cube` scales each axis."""
    return _box(bounds, like.dtype, like.device)[1]


def to_unit_cube(positions: Tensor, bounds: Bounds) -> Tensor:
    """Map the box to [0, 1]³."""
    low, inverse_size = _box(bounds, positions.dtype, positions.device)
    return (positions - low) * inverse_size


def box_members(bounds: Bounds) -> dict[str, Any]:
    """`to_unit_cube`, as the kernels' structs hold it."""
    return {"low": bounds[0], "inverse_size": tuple(1 / (b - a) for a, b in zip(*bounds, strict=True))}


@dataclass(frozen=True)
class DensityField:
    """Extinction per unit length: `bias + Σ gains[l] · level l` of a scalar hash grid, or the exponential of that.

    Attributes:
        table: The grid's values, shape (layout.rows, 1). The only member that receives a gradient.
        layout: Its levels.
        gains: A factor for each level, shape (levels,).
        bounds: The lowest and highest corner of the box that the grid spans. Outside it the density is zero.
        step: The longest interval between samples.
        bias: Added to the sum.
        exponential: Whether the sum is the logarithm of the density.
        floor: Samples with a lower density are dropped.
        clearance: From `clearance`. Cells that it marks as empty have no density. `None` skips nothing.
        relief: If positive, the field is a solid: exponential, with the sum h / w - ln w for a depth h below its
            surface. Rays then end exactly where h turns positive, and leap where it is negative. The levels after
            the first must change h by no more than this. Only `march` still reads it as a density.
    """

    table: Tensor
    layout: HashLayout
    gains: Tensor
    bounds: Bounds
    step: float
    bias: float = 0.0
    exponential: bool = False
    floor: float = 0.0
    clearance: Tensor | None = None
    relief: float = 0.0

    def __post_init__(self) -> None:
        check("table", self.table, (self.layout.rows, 1))
        check("gains", self.gains, (len(self.layout),), like=self.table)
        if self.gains.requires_grad:
            raise NotImplementedError("gains requires a gradient, but only the table has one; scale the table instead")
        diagonal = sum((b - a) * (b - a) for a, b in zip(*self.bounds, strict=True)) ** 0.5
        if not diagonal / MAX_STEPS <= self.step < math.inf:
            raise ValueError(f"step must be finite and at least 1/{MAX_STEPS} of the bounds, but is {self.step}")
        if not 0 <= self.relief < math.inf or (self.relief and not self.exponential):
            raise ValueError(f"relief must be zero or, for an exponential field, positive, but is {self.relief}")
        grid = self.clearance
        if grid is not None and (grid.ndim != 3 or grid.dtype != torch.uint8 or grid.device != self.table.device):
            raise ValueError(
                f"clearance must come from ops.clearance, as torch.uint8 of shape (X, Y, Z) on {self.table.device}, "
                f"but is {grid.dtype} of shape {tuple(grid.shape)} on {grid.device}"
            )

    @staticmethod
    def from_grid(grid: Tensor, bounds: Any, *, step: float | None = None) -> "DensityField":
        """Interpolate an (X, Y, Z) grid of densities whose corner values sit on the corners of `bounds`.

        Empty space is skipped unless the grid needs a gradient, which it is owed where it is zero too. The
        default step is half a cell.
        """
        check("density", grid, ("X", "Y", "Z"))
        if min(grid.shape) < 2:
            raise ValueError(f"density must have at least two values along each axis, but has {tuple(grid.shape)}")
        require(
            (grid.min() >= 0) & grid.max().isfinite(),
            "density must be finite and not negative; if you optimise it, call clamp_(min=0) on it under "
            "torch.no_grad() after each step, or pass softplus(parameters) as the density",
        )
        low, high = as_bounds(bounds)
        cells = [n - 1 for n in grid.shape]
        if step is None:
            step = 0.5 * min((b - a) / n for a, b, n in zip(low, high, cells, strict=True))
        skip = None
        if not needs_gradient(grid):
            filled = grid > 0
            for axis, n in enumerate(cells):
                filled = filled.narrow(axis, 0, n) | filled.narrow(axis, 1, n)
            skip = clearance(filled)
        layout = HashLayout([cells], max_rows=None)
        return DensityField(grid.reshape(-1, 1), layout, grid.new_ones(1), (low, high), step, clearance=skip)

    def as_struct(self) -> dict[str, Any]:
        """The members of the kernels' `Field`."""
        skip = self.table.new_zeros((1, 1, 1), dtype=torch.uint8) if self.clearance is None else self.clearance
        return box_members(self.bounds) | {
            "table": self.table[:, 0],
            "levels": level_records(self.layout, self.table.device),
            "gains": self.gains,
            "bias": self.bias,
            "exponential": int(self.exponential),
            "relief": self.relief,
            "clearance": skip,
            "step": self.step,
            "floor": self.floor,
        }


def density_slope(field: DensityField, positions: Tensor) -> Tensor:
    """The spatial gradient of the field's sum of levels, shape (..., 3). It points the way the density rises.

    Differentiable once in `positions` and the field's table.
    """
    check("positions", positions, (..., 3), like=field.table)
    slopes = hash_encode_gradient(to_unit_cube(positions, field.bounds), field.table, field.layout)
    # One matrix sums the levels and converts to world units.
    to_world = torch.diag(unit_scale(field.bounds, positions))
    return slopes.flatten(-3) @ (field.gains[:, None, None] * to_world).flatten(0, 1)


def clearance(occupied: Tensor) -> Tensor:
    """For an (X, Y, Z) grid of booleans, each cell's distance in cells to an occupied one, for skipping."""
    if occupied.ndim != 3 or occupied.dtype != torch.bool or occupied.numel() == 0:
        raise ValueError(f"occupied must be booleans of shape (X, Y, Z), not {occupied.dtype} {tuple(occupied.shape)}")
    module = kernels("density", torch.float32)
    grid = (~occupied).to(torch.uint8) * module.MAX_CLEARANCE
    for _ in range(3):  # Each axis takes its turn in the middle.
        source = grid.permute(1, 2, 0).contiguous()
        grid = source.clone()
        launch(module.spread_clearance, tuple(source.shape[:2]), grid.device, source, grid)
    return grid


def occupancy(field: DensityField, cells: tuple[int, ...], *, reach: int = 1) -> Tensor:
    """Probe where the field reaches its floor, on a grid of `cells`, within `reach` cells of its present occupancy."""
    if len(cells) != 3:
        raise ValueError(f"cells must be a shape (X, Y, Z), but is {tuple(cells)}")
    occupied = field.table.new_empty(cells, dtype=torch.bool)
    launch(
        kernels("density", field.table.dtype).probe_cells, cells, occupied.device, field.as_struct(), reach, occupied
    )
    return occupied
