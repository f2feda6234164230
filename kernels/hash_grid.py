"""Trilinear lookups in a multiresolution hash grid (Müller et al. 2022), and their written adjoints."""

from functools import cache
from types import SimpleNamespace
from typing import Any, TypeAlias

import warp as wp

from .fast import least, most
from .precision import ONE, ZERO, Real, Vec3

wp.set_module_options({"enable_backward": False})

# Cells along x, y and z; the level's first row; and its hash mask, which is zero for a dense level.
Level: TypeAlias = wp.types.vector(5, wp.int32)  # type: ignore[valid-type]
# Table rows of a cell's corners. Corner c lies at (c // 4, c // 2 % 2, c % 2).
Corners: TypeAlias = wp.types.vector(8, wp.int32)  # type: ignore[valid-type]

PRIME_X = wp.uint32(805459861)
PRIME_Y = wp.uint32(2654435761)


@wp.func
def split(x: Real, cells: int) -> tuple[int, Real]:
    """Cell index and position inside that cell along one axis. Points outside [0, 1] move to the border."""
    scaled = least(most(x, ZERO), ONE) * Real(cells)
    cell = wp.min(int(scaled), cells - 1)
    return cell, scaled - Real(cell)


@wp.func
def hash_row(x: int, y: int, z: int, mask: int) -> int:
    mixed = (wp.uint32(x) * PRIME_X) ^ (wp.uint32(y) * PRIME_Y) ^ wp.uint32(z)
    return int(mixed & wp.uint32(mask))


@wp.func
def locate(level: Level, point: Vec3) -> tuple[Corners, Vec3]:
    x, fx = split(point[0], level[0])
    y, fy = split(point[1], level[1])
    z, fz = split(point[2], level[2])
    rows = Corners()
    if level[4] == 0:
        dy = level[2] + 1
        dx = (level[1] + 1) * dy
        for c in range(8):
            rows[c] = level[3] + (x + (c >> 2)) * dx + (y + ((c >> 1) & 1)) * dy + z + (c & 1)
    else:
        for c in range(8):
            rows[c] = level[3] + hash_row(x + (c >> 2), y + ((c >> 1) & 1), z + (c & 1), level[4])
    for c in range(8):
        rows[c] = rows[c] & 0x7FFFFFFF  # Changes nothing, but lets the compiler drop Warp's negative-index handling.
    return rows, Vec3(fx, fy, fz)


@wp.func
def corner_factors(c: int, f: Vec3) -> Vec3:
    """The three factors of corner c's trilinear weight."""
    return Vec3(
        wp.where((c & 4) != 0, f[0], ONE - f[0]),
        wp.where((c & 2) != 0, f[1], ONE - f[1]),
        wp.where((c & 1) != 0, f[2], ONE - f[2]),
    )


@wp.func
def corner_weight(c: int, f: Vec3) -> Real:
    w = corner_factors(c, f)
    return w[0] * w[1] * w[2]


@wp.func
def corner_slopes(c: int, level: Level, point: Vec3) -> Vec3:
    """Derivatives of those factors with respect to the point; zero where the point is clamped."""
    slopes = Vec3()
    for axis in range(3):
        if point[axis] >= ZERO and point[axis] <= ONE:
            slopes[axis] = Real(wp.where((c & (4 >> axis)) != 0, level[axis], -level[axis]))
    return slopes


@wp.func
def weight_gradient(w: Vec3, slopes: Vec3) -> Vec3:
    return Vec3(slopes[0] * w[1] * w[2], w[0] * slopes[1] * w[2], w[0] * w[1] * slopes[2])


@wp.func
def from_slopes(d_slopes: wp.array[Any], c: int, f: Vec3, level: Level, point: Vec3) -> Any:
    """What a corner's row is owed of the gradient of a point's three slopes."""
    g = weight_gradient(corner_factors(c, f), corner_slopes(c, level, point))
    return d_slopes[0] * g[0] + d_slopes[1] * g[1] + d_slopes[2] * g[2]


@wp.func
def mix(a: Any, b: Any, f: Real) -> Any:
    return a + (b - a) * f


@wp.func
def interpolate(table: wp.array[Any], level: Level, point: Vec3) -> Any:
    rows, f = locate(level, point)
    near = mix(mix(table[rows[0]], table[rows[1]], f[2]), mix(table[rows[2]], table[rows[3]], f[2]), f[1])
    far = mix(mix(table[rows[4]], table[rows[5]], f[2]), mix(table[rows[6]], table[rows[7]], f[2]), f[1])
    return mix(near, far, f[0])


@cache
def for_width(width: int) -> SimpleNamespace:
    """The kernels for tables with `width` features a row. Each is compiled when it is first used."""
    Row: Any = wp.types.vector(width, Real)
    kernel = wp.kernel(module="unique", enable_backward=False)

    @kernel
    def encode(
        first: int, points: wp.array[Vec3], levels: wp.array[Level], table: wp.array[Row], values_out: wp.array2d[Row]
    ) -> None:
        """One thread per point."""
        i = first + wp.tid()
        for level in range(levels.shape[0]):
            values_out[i, level] = interpolate(table, levels[level], points[i])

    @kernel
    def copy(first: int, values: wp.array2d[Row], values_out: wp.array2d[Row]) -> None:
        """Between storage by point and storage by level; one thread per point."""
        i = first + wp.tid()
        for level in range(values.shape[1]):
            values_out[i, level] = values[i, level]

    @kernel
    def differentiate(
        first: int, points: wp.array[Vec3], levels: wp.array[Level], table: wp.array[Row], slopes_out: wp.array3d[Row]
    ) -> None:
        """The spatial gradient of `encode`; one thread per point."""
        i = first + wp.tid()
        for level in range(levels.shape[0]):
            rows, f = locate(levels[level], points[i])
            dx = Row()
            dy = Row()
            dz = Row()
            for c in range(8):
                g = weight_gradient(corner_factors(c, f), corner_slopes(c, levels[level], points[i]))
                dx += table[rows[c]] * g[0]
                dy += table[rows[c]] * g[1]
                dz += table[rows[c]] * g[2]
            slopes_out[i, level, 0] = dx
            slopes_out[i, level, 1] = dy
            slopes_out[i, level, 2] = dz

    @kernel
    def table_adjoint(
        first: int,
        points: wp.array[Vec3],
        levels: wp.array[Level],
        d_values: wp.array2d[Row],
        d_slopes: wp.array3d[Row],
        d_table_out: wp.array[Row],
    ) -> None:
        """Add to the table's gradient; one thread per level and point. Either incoming gradient may be empty.

        Levels share no rows, so CPU threads that hold whole levels cannot lose an update.
        """
        part, i = wp.tid()
        level = first + part
        rows, f = locate(levels[level], points[i])
        if d_values.shape[0] > 0:
            d_value = d_values[i, level]
            for c in range(8):
                wp.atomic_add(d_table_out, rows[c], d_value * corner_weight(c, f))
        if d_slopes.shape[0] > 0:
            for c in range(8):
                wp.atomic_add(d_table_out, rows[c], from_slopes(d_slopes[i, level], c, f, levels[level], points[i]))

    @kernel
    def point_adjoint(
        first: int,
        points: wp.array[Vec3],
        levels: wp.array[Level],
        table: wp.array[Row],
        d_values: wp.array2d[Row],
        d_slopes: wp.array3d[Row],
        d_points_out: wp.array[Vec3],
    ) -> None:
        """One thread per point. A trilinear cell has mixed second derivatives only."""
        i = first + wp.tid()
        total = Vec3()
        for level in range(levels.shape[0]):
            rows, f = locate(levels[level], points[i])
            for c in range(8):
                w = corner_factors(c, f)
                s = corner_slopes(c, levels[level], points[i])
                row = table[rows[c]]
                if d_values.shape[0] > 0:
                    total += weight_gradient(w, s) * wp.dot(row, d_values[i, level])
                if d_slopes.shape[0] > 0:
                    x = wp.dot(row, d_slopes[i, level, 0]) * s[0]
                    y = wp.dot(row, d_slopes[i, level, 1]) * s[1]
                    z = wp.dot(row, d_slopes[i, level, 2]) * s[2]
                    total += wp.cw_mul(s, Vec3(y * w[2] + z * w[1], x * w[2] + z * w[0], x * w[1] + y * w[0]))
        d_points_out[i] = total

    return SimpleNamespace(
        encode=encode, copy=copy, differentiate=differentiate, table_adjoint=table_adjoint, point_adjoint=point_adjoint
    )
