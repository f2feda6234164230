"""Volumes: a density, with a material or a colour of its own."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from wrender import ops
from wrender.model.grids import ShellDensity, cells_over, extent, lattice
from wrender.model.materials import CHANNELS, Material, Medium
from wrender.model.values import (
    Value,
    as_grid,
    check_value,
    evaluate,
    hold,
    is_constant,
    may_need_gradient,
    takes_directions,
)
from wrender.ops._checks import check
from wrender.ops.density import as_bounds
from wrender.ops.marching import solid_slope

MAX_RESOLUTION = 1024
_LEAST_STEPS = 64  # Along the diagonal, however coarse a grid is
_POINTS_AT_ONCE = 2**17


class Volume(nn.Module):
    """A density in a box: a soft surface or a medium, by its `material`; or a glow, which has a `color` instead.

    Args:
        density: Extinction per unit length. An (X, Y, Z) grid, whose corner values sit on the corners of `bounds` and
            which is held by reference; a callable from (N, 3) positions to (N,) densities; or a `ShellDensity`, which
            brings its own bounds.
        bounds: The box's lowest and highest corner, each one number or three.
        material: How it scatters light: a `Disney` surface or a `Medium`.
        color: The radiance of an opaque part: one number or three, an (X, Y, Z, 3) grid, or a callable of (N, 3)
            positions and, if it takes a second argument, the rays' (N, 3) directions.
        normals: Shading normals, as a callable of (N, 3) positions. By default they point down the density's slope.
        resolution: How finely a callable density is read: so many times along the box's longest side.
    """

    density: Tensor | ShellDensity | Callable[[Tensor], Tensor]
    color: Value | None

    def __init__(
        self,
        density: Tensor | ShellDensity | Callable[[Tensor], Tensor],
        bounds: Any = None,
        material: Material | Medium | None = None,
        color: Value | None = None,
        normals: Callable[[Tensor], Tensor] | None = None,
        resolution: int = 128,
    ) -> None:
        super().__init__()
        if (material is None) == (color is None):
            raise ValueError("a volume needs either a material or a color")
        if material is not None and not isinstance(material, Material | Medium):
            raise TypeError(f"material must be a Disney material or a Medium, not {type(material).__name__}")
        if not isinstance(resolution, int) or not 1 <= resolution <= MAX_RESOLUTION:
            raise ValueError(f"resolution must be a whole number from 1 to {MAX_RESOLUTION}, but is {resolution!r}")
        if isinstance(density, ShellDensity):
            if bounds is not None and as_bounds(bounds) != density.bounds:
                raise ValueError(f"bounds must be left out or be the density's own, {density.bounds}")
            bounds = density.bounds
        elif not callable(density):
            check("density", density, ("X", "Y", "Z"))
        self.bounds, self.resolution = as_bounds(bounds), resolution
        hold(self, "density", density)
        self.material, self.normals = material, normals
        hold(self, "color", color)
        if self.color is not None:
            check_value("color", self.color, (3,), high=math.inf)
        for name, value in self.look().items():
            if name == "normal_map":
                raise ValueError("a normal_map needs a mesh's uv; give a volume `normals` instead")
            if isinstance(value, Tensor) and not is_constant(value, CHANNELS[name]):
                as_grid(name, value, CHANNELS[name])

    def config(self) -> dict[str, Any]:
        names = "density", "bounds", "material", "color", "normals", "resolution"
        return {name: getattr(self, name) for name in names}

    def look(self, material: bool = True) -> dict[str, Value]:
        """What says how the volume looks, by the names in `CHANNELS`; with or without what its material says."""
        own = {name: value for name in ("color", "normals") if (value := getattr(self, name)) is not None}
        return own if self.material is None or not material else self.material.look() | own

    def with_material(self, change: Callable[[Any], Any]) -> "Volume":
        return self if self.material is None else Volume(**self.config() | {"material": change(self.material)})

    @property
    def is_callable(self) -> bool:
        """Whether only torch can read the density."""
        return not isinstance(self.density, Tensor | ShellDensity)

    @property
    def step(self) -> float:
        """The distance between a callable's samples."""
        return extent(self.bounds) / self.resolution

    def geometry(self) -> Iterable[Tensor]:
        """The tensors behind the density, as far as they are known."""
        if isinstance(self.density, Tensor):
            return [self.density]
        return self.density.parameters() if isinstance(self.density, nn.Module) else []

    def density_at(self, positions: Tensor) -> Tensor:
        """A callable density at (N, 3) positions."""
        return evaluate("density", self.density, (), positions)

    def field(self, like: Tensor | None = None) -> ops.DensityField:
        """The density as it is now, for the marching ops. A callable is read on a lattice, and interpolated."""
        like = next(iter(self.geometry()), torch.empty(0)) if like is None else like
        if isinstance(self.density, ShellDensity):
            check("a fitted density", self.density.grid.table, (...,), like=like)
            return self.density.field()
        if isinstance(self.density, Tensor):
            grid = self.density.to(like)
        else:
            points = lattice(self.bounds, cells_over(self.bounds, self.resolution)).to(like)
            read = partial(checkpoint, self.density_at, use_reentrant=False)
            read = read if torch.is_grad_enabled() and may_need_gradient(self.density) else partial(self.density_at)
            grid = torch.cat([read(part) for part in points.view(-1, 3).split(_POINTS_AT_ONCE)]).view(points.shape[:3])
        field = ops.DensityField.from_grid(grid, self.bounds)
        # A surface needs two samples a cell to stay sharp. In a medium the error of one averages out.
        step = field.step * (2 if isinstance(self.material, Medium) else 1)
        return replace(field, step=min(step, math.dist(*self.bounds) / _LEAST_STEPS))

    @torch.no_grad()
    def filled_points(self) -> Tensor:
        """The corners, on the CPU, of the cells that may have density; shape (N, 3)."""
        clearance = self.field().clearance
        assert clearance is not None
        touched = F.max_pool3d((clearance == 0)[None].float(), 2, stride=1, padding=1)[0]
        return lattice(self.bounds, clearance.shape)[touched.bool().cpu()]

    def normals_at(self, field: ops.DensityField, positions: Tensor, directions: Tensor) -> Tensor:
        """Unit normals where rays that travel along `directions` end. Where there is no slope, they face the ray."""
        if self.normals is not None:
            return F.normalize(evaluate("normals", self.normals, (3,), positions), dim=-1)
        if self.is_callable:
            offsets = torch.eye(3).to(positions) * self.step / 2
            around = self.density_at((positions[:, None] + torch.cat([offsets, -offsets])).view(-1, 3)).view(-1, 2, 3)
            slope = around[:, 0] - around[:, 1]
        else:
            slope = (solid_slope if field.relief else ops.density_slope)(field, positions)
        length = slope.norm(dim=-1, keepdim=True)
        sloped = length > torch.finfo(length.dtype).tiny ** 0.5
        return -torch.where(sloped, slope / torch.where(sloped, length, 1), directions)

    def color_at(self, positions: Tensor, directions: Tensor) -> Tensor:
        assert self.color is not None
        more = [directions] if callable(self.color) and takes_directions(self.color) else []
        return evaluate("color", self.color, (3,), positions, *more, bounds=self.bounds)
