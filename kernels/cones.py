"""How far all rays of a narrow cone are sure to pass through empty space."""

import warp as wp

from .density import Field, diagonal, occupancy_cell, to_cube
from .fast import most
from .precision import HALF, INFINITY, ONE, Real, Vec3

wp.set_module_options({"enable_backward": False})

SHORTEST_STRIDE = 0.5  # In cells
MOST_STRIDES = 64  # A ray that skims a thin box could need any number.


@wp.func
def free_length(field: Field, origin: Vec3, direction: Vec3, spread: Real) -> Real:
    """How far rays meet no occupied cell, if their unit directions lie within `spread` of this one; or infinity."""
    cells = Vec3(Real(field.clearance.shape[0]), Real(field.clearance.shape[1]), Real(field.clearance.shape[2]))
    size = wp.cw_div(Vec3(ONE), field.inverse_size)
    side = wp.min(wp.cw_div(size, cells))
    end = wp.length(field.low + size * HALF - origin) + HALF * diagonal(field)
    length = Real(0.0)
    for _stride in range(MOST_STRIDES):
        point = to_cube(field, origin + direction * length)
        cell = occupancy_cell(field, point)
        beyond = wp.cw_mul(wp.abs(point - Vec3(HALF)) - Vec3(HALF), size)
        radius = Real(int(field.clearance[cell[0], cell[1], cell[2]]) - 1) * side
        radius = most(most(beyond[0], beyond[1]), most(beyond[2], radius))
        stride = radius - spread * length
        if not stride > most(Real(SHORTEST_STRIDE) * side, Real(1e-4) * length):  # The second keeps clear of rounding.
            break
        length += stride
        if length >= end:
            return INFINITY
    return length
