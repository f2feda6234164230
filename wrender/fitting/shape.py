"""The geometry that `flash-cache` fits: the depth h below a surface, which rays can meet as a solid or as a shell."""

import math
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from wrender import ops
from wrender.fitting.hull import Hull
from wrender.fitting.pixels import TrainingPixels
from wrender.fitting.pyramid import Pyramid
from wrender.model.grids import ShellDensity, cells_over, extent

_CELL = 1.4  # Of the fine level, in units
_LEAST_UNITS, _LEAST_UNIT = 112, 0.43  # Across an object that is small in the photos; and in pixels
_MOST_CELLS, _MOST_REFINEMENT = 2**21, 4  # Of the dense level; and how much finer the other may be
_RATE = 0.03  # Of the dense level, in reliefs a step
_FINE_RATE = 0.15  # Of that
_DECAY = 1e-3  # Of the fine level, each step at the highest rate. It wipes out what a moving surface leaves behind.
_BAND = 5.5  # Widths of the shell, to each side of the surface
_STRIDE = 2.5  # Widths between its samples
_SWELLING = 0.2  # Of the first shape, in reliefs. Averaging cells into corners wears down what is thin.
_SOLID_WIDTH = 0.05  # In units


class Shape(nn.Module):
    """A dense grid that starts as a hull's depth, and a hashed one that adds relief.

    Attributes:
        unit: The length in which detail is measured; usually that of a pixel at the object.
        solid: The shape as a scene holds it.
    """

    allowed: Tensor
    ceiling: Tensor  # On the dense level. A solid that `allowed` cut open would shadow itself there.
    clearance: Tensor  # Of the shell
    solid_clearance: Tensor

    def __init__(self, pixels: TrainingPixels) -> None:
        super().__init__()
        hull, size = pixels.hull, extent(pixels.hull.bounds)
        least_cell = (math.prod(b - a for a, b in zip(*hull.bounds, strict=True)) / _MOST_CELLS) ** (1 / 3)
        unit = min(pixels.footprint, max(size / _LEAST_UNITS, _LEAST_UNIT * pixels.footprint))
        self.unit = max(unit, least_cell / _MOST_REFINEMENT / _CELL)
        cell = max(2 * _CELL * self.unit, least_cell)
        blocks, relief = cells_over(hull.bounds, size / cell / 2), cell / 2 / _CELL
        dense, fine = ([round(factor * n) for n in blocks] for factor in (2, 2 * relief / self.unit * 2))
        grid = {"bounds": hull.bounds, "resolutions": [dense, fine], "max_rows": 2**22, "width": 1}
        self.solid = ShellDensity(grid, blocks, _SOLID_WIDTH * self.unit, self.unit, relief)
        self.solid.amplitudes = torch.tensor([relief, _FINE_RATE * relief])
        self.pyramid = Pyramid(tuple(n + 1 for n in dense))

        self.start_at(hull)
        self.register_buffer("allowed", F.adaptive_max_pool3d(hull.inside[None].float(), blocks)[0].bool())
        barred = F.max_pool3d(F.interpolate((~self.allowed)[None, None].float(), dense), 2, stride=1, padding=1)[0, 0]
        self.register_buffer("ceiling", torch.where((barred > 0) & hull.cut, -0.5, math.inf), persistent=False)
        self.register_buffer("clearance", torch.zeros(blocks, dtype=torch.uint8))
        self.register_buffer("solid_clearance", self.clearance.clone(), persistent=False)
        self.register_load_state_dict_post_hook(Shape._clear)

    @property
    def cells(self) -> tuple[int, ...]:
        """Of the dense level."""
        return self.solid.grid.layout.resolutions[0]

    def start_at(self, hull: Hull) -> None:
        """It must have the same bounds. What is only one cell thick is kept."""
        depth = F.interpolate(-hull.signed_distance()[None, None], self.cells, mode="trilinear")
        corners = F.avg_pool3d(F.pad(depth, (1,) * 6, mode="replicate"), 2, stride=1) / self.solid.relief + _SWELLING
        lost = (depth > 0) & (F.max_pool3d(corners, 2, stride=1) <= 0)
        rescued = F.max_pool3d(lost.float(), 2, stride=1, padding=1) > 0
        self.solid.grid.level(0).copy_(corners.masked_fill(rescued, _SWELLING).view(-1, 1))

    def groups(self) -> list[dict[str, Any]]:
        """For Adam. Each level moves the surface by the same share of its cell."""
        levels = [self.solid.grid.table, *self.pyramid.changes]
        return [{"params": [level], "lr": _RATE * 2**index} for index, level in enumerate(levels)]

    def before_step(self) -> None:
        gradient = self.solid.grid.table.grad
        if gradient is not None:
            self.pyramid.gather(gradient[: self.solid.grid.layout.offsets[1]])

    def after_step(self, rate: float) -> None:
        """`rate` is the step's, as a share of the highest."""
        self.pyramid.spread(self.solid.grid.level(0))
        self.solid.grid.level(1).mul_(1 - _DECAY * rate)

    def prune(self, width: float) -> None:
        """Find the blocks that may hold the solid, or a shell of this width, until the next call."""
        self.solid.grid.level(1).clamp_(-1 / _FINE_RATE, 1 / _FINE_RATE)
        deepest = self.solid.grid.level(0).view(self.pyramid.shape).clamp_(max=self.ceiling)
        for axis in range(3):
            rows = deepest.movedim(axis, 0)
            deepest = rows[:-1:2].maximum(rows[1::2]).maximum(rows[2::2]).movedim(0, axis)
        self.solid.occupied = ((deepest > -1) & self.allowed).contiguous()
        self.clearance = ops.clearance((deepest > -1 - _BAND * width / self.solid.relief) & self.allowed)
        self._clear()

    def _clear(self, *_: Any) -> None:
        self.solid_clearance = ops.clearance(self.solid.occupied)

    def hard(self) -> ops.DensityField:
        """The solid, for rays to meet."""
        return self.solid.field(self.solid_clearance)

    def shell(self, width: float) -> ops.DensityField:
        """The density exp(h / width) / width, for marching through the band around the surface."""
        solid = self.solid
        field = ops.DensityField(
            solid.grid.table, solid.grid.layout, solid.amplitudes / width, solid.bounds, _STRIDE * width
        )
        return replace(
            field, bias=-math.log(width), exponential=True, floor=math.exp(-_BAND) / width, clearance=self.clearance
        )

    def slope(self, positions: Tensor) -> Tensor:
        """The gradient of h at (..., 3) positions."""
        return ops.density_slope(self.shell(self.unit), positions) * self.unit

    def broad_slope(self, positions: Tensor) -> Tensor:
        """The gradient of h over about a cell of the dense level to each side."""
        reach = 2.5 * self.unit
        offsets = reach * torch.eye(3, device=positions.device)
        depths = self.solid.depth(positions[:, None] + torch.cat([offsets, -offsets]))
        return (depths[:, :3] - depths[:, 3:]) / (2 * reach)
