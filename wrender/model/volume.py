"""Volumes: a density, with a surface material or a colour of its own."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from wrender import ops
from wrender.model.grids import ShellDensity, lattice
from wrender.model.materials import Material
from wrender.model.values import Value, check_constant, evaluate, hold
from wrender.ops._checks import check
from wrender.ops.density import as_bounds


class Volume(nn.Module):
    """A density in a box. With a `material` it is a soft surface; with a `color` it emits and absorbs.

    Args:
        density: Extinction per unit length, as an (X, Y, Z) grid whose corner values sit on the corners of `bounds`
            and which is held by reference; or a `ShellDensity`, which brings its own bounds.
        bounds: The box's lowest and highest corner, each one number or three.
        material: How the surface scatters light.
        color: The radiance of an opaque part: one number or three, or a callable of (N, 3) positions and the rays'
            (N, 3) directions.
        normals: Shading normals, as a callable of (N, 3) positions. By default they point down the density's slope.
    """

    density: Tensor | ShellDensity
    color: Value | None

    def __init__(
        self,
        density: Tensor | ShellDensity,
        bounds: Any = None,
        material: Material | None = None,
        color: Value | None = None,
        normals: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__()
        if (material is None) == (color is None):
            raise ValueError("a volume needs either a material or a color")
        if material is not None and not isinstance(material, Material):
            raise TypeError(f"material must be a Disney material, not {type(material).__name__}")
        if isinstance(density, ShellDensity):
            if bounds is not None and as_bounds(bounds) != density.bounds:
                raise ValueError(f"bounds must be left out or be the density's own, {density.bounds}")
            self.bounds = density.bounds
        else:
            check("density", density, ("X", "Y", "Z"))
            self.bounds = as_bounds(bounds)
        hold(self, "density", density)
        self.material, self.normals = material, normals
        if color is None:
            self.color = None
        else:
            hold(self, "color", color)
            check_constant("color", self.color, (3,), high=math.inf)  # type: ignore[arg-type]

    def config(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("density", "bounds", "material", "color", "normals")}

    @property
    def values(self) -> Tensor:
        """The tensor behind the density."""
        return self.density.grid.table if isinstance(self.density, ShellDensity) else self.density

    def field(self) -> ops.DensityField:
        """The density as it is now, for the marching ops."""
        if isinstance(self.density, ShellDensity):
            return self.density.field()
        return ops.DensityField.from_grid(self.density, self.bounds)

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
        slope = ops.density_slope(field, positions)
        length = slope.norm(dim=-1, keepdim=True)
        sloped = length > torch.finfo(length.dtype).tiny ** 0.5
        return -torch.where(sloped, slope / torch.where(sloped, length, 1), directions)

    def color_at(self, positions: Tensor, directions: Tensor) -> Tensor:
        assert self.color is not None
        return evaluate("color", self.color, (3,), positions, directions)
