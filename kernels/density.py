"""A density field that a kernel can decode by itself, and the occupancy grid that bounds it."""

import warp as wp

from .fast import most
from .hash_grid import Level, corner_factors, hash_row, interpolate, locate, split
from .precision import HALF, INFINITY, ONE, ZERO, Real, Vec3

wp.set_module_options({"enable_backward": False})

MAX_EXPONENT = 30.0  # Far beyond opaque, and still far from overflow.
MAX_CLEARANCE = 24
_MOST_VALUES = 216  # A bound from more of a level's values would cost more than the probes that it spares.


@wp.struct
class Field:
    """See `wrender.ops.DensityField`."""

    table: wp.array[Real]
    levels: wp.array[Level]
    gains: wp.array[Real]
    bias: Real
    exponential: int
    relief: Real
    low: Vec3
    inverse_size: Vec3
    clearance: wp.array3d[wp.uint8]
    step: Real
    floor: Real


@wp.func
def to_cube(field: Field, position: Vec3) -> Vec3:
    return wp.cw_mul(position - field.low, field.inverse_size)


@wp.func
def diagonal(field: Field) -> Real:
    return wp.length(wp.cw_div(Vec3(ONE), field.inverse_size))


@wp.func
def level_sum(field: Field, point: Vec3) -> Real:
    """The field before its activation, at a point of the unit cube."""
    total = field.bias
    for level in range(field.levels.shape[0]):
        total += field.gains[level] * interpolate(field.table, field.levels[level], point)
    return total


@wp.func
def level_slope(field: Field, point: Vec3) -> Vec3:
    """The gradient of `level_sum` in world units. Each edge's difference comes first, so a plateau is exactly flat."""
    total = Vec3()
    for level in range(field.levels.shape[0]):
        cells = field.levels[level]
        rows, f = locate(cells, point)
        slope = Vec3()
        for axis in range(3):
            for c in range(8):
                if (c & (4 >> axis)) != 0:
                    w = corner_factors(c, f)
                    rise = field.table[rows[c]] - field.table[rows[c - (4 >> axis)]]
                    slope[axis] += rise * w[(axis + 1) % 3] * w[(axis + 2) % 3] * Real(cells[axis])
        total += slope * field.gains[level]
    return wp.cw_mul(total, field.inverse_size)


@wp.func
def activate(field: Field, value: Real) -> Real:
    if field.exponential != 0:
        return wp.exp(wp.min(value, Real(MAX_EXPONENT)))
    return value


@wp.func
def cell_among(cells: wp.vec3i, point: Vec3) -> wp.vec3i:
    x, _fx = split(point[0], cells[0])
    y, _fy = split(point[1], cells[1])
    z, _fz = split(point[2], cells[2])
    return wp.vec3i(x, y, z)


@wp.func
def occupancy_cell(field: Field, point: Vec3) -> wp.vec3i:
    return cell_among(wp.vec3i(field.clearance.shape[0], field.clearance.shape[1], field.clearance.shape[2]), point)


@wp.func
def density_at(field: Field, position: Vec3) -> Real:
    """Density at a world position; zero outside the bounds and in empty cells."""
    point = to_cube(field, position)
    cell = occupancy_cell(field, point)
    if wp.min(point) < ZERO or wp.max(point) > ONE or field.clearance[cell[0], cell[1], cell[2]] != wp.uint8(0):
        return ZERO
    return activate(field, level_sum(field, point))


@wp.func
def sum_bound(field: Field, low: Vec3, high: Vec3) -> Real:
    """What `level_sum` does not exceed in a box of the unit cube."""
    total = field.bias
    for index in range(field.levels.shape[0]):
        level = field.levels[index]
        gain = field.gains[index]
        cells = wp.vec3i(level[0], level[1], level[2])
        a = cell_among(cells, low)
        b = cell_among(cells, high) + wp.vec3i(2)
        if float(b[0] - a[0]) * float(b[1] - a[1]) * float(b[2] - a[2]) > float(_MOST_VALUES):
            return INFINITY
        top = Real(-INFINITY)
        x = a[0]
        while x < b[0]:
            y = a[1]
            while y < b[1]:
                z = a[2]
                while z < b[2]:
                    row = (x * (level[1] + 1) + y) * (level[2] + 1) + z
                    if level[4] != 0:
                        row = hash_row(x, y, z, level[4])
                    top = most(gain * field.table[(level[3] + row) & 0x7FFFFFFF], top)
                    z += 1
                y += 1
            x += 1
        total += top
    return total


@wp.kernel
def probe_cells(first: int, field: Field, reach: int, occupied_out: wp.array3d[wp.bool]) -> None:
    """Mark the cells, within `reach` of an occupied one, where any of 27 probes reaches the floor."""
    part, y, z = wp.tid()
    x = first + part
    cells = Vec3(Real(occupied_out.shape[0]), Real(occupied_out.shape[1]), Real(occupied_out.shape[2]))
    corner = Vec3(Real(x), Real(y), Real(z))
    centre = occupancy_cell(field, wp.cw_div(corner + Vec3(HALF), cells))
    found = wp.bool(False)
    if int(field.clearance[centre[0], centre[1], centre[2]]) <= reach:
        bound = sum_bound(field, wp.cw_div(corner, cells), wp.cw_div(corner + Vec3(ONE), cells))
        for probe in range(wp.where(activate(field, bound) >= field.floor, 27, 0)):
            offset = Vec3(Real(probe // 9), Real((probe // 3) % 3), Real(probe % 3)) * HALF
            if activate(field, level_sum(field, wp.cw_div(corner + offset, cells))) >= field.floor:
                found = True
                break
    occupied_out[x, y, z] = found


@wp.func
def dense_bytes(row: wp.array[wp.uint8]) -> wp.array[wp.uint8]:
    """As `vectors.dense`."""
    return wp.array(ptr=row.ptr, shape=(row.shape[0],), dtype=wp.uint8)


@wp.kernel
def spread_clearance(first: int, clearance: wp.array3d[wp.uint8], clearance_out: wp.array3d[wp.uint8]) -> None:
    """One pass, along the middle axis, of the separable chessboard distance transform; one thread per dense row."""
    part, y = wp.tid()
    x = first + part
    best = dense_bytes(clearance_out[x, y])
    away = int(0)
    while away < MAX_CLEARANCE:
        before = dense_bytes(clearance[x, wp.max(y - away, 0)])
        after = dense_bytes(clearance[x, wp.min(y + away, clearance.shape[1] - 1)])
        z = int(0)
        while z < best.shape[0]:
            best[z] = wp.min(best[z], wp.max(wp.min(before[z], after[z]), wp.uint8(away)))
            z += 1
        away += 1
