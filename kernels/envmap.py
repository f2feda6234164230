"""The kernels that only `ops.envmap_*` use: a map's distribution, and the gradient of its texels."""

from typing import TypeAlias

import warp as wp

from .fast import least
from .lights import footprint
from .precision import ONE, Real, Vec2, Vec3
from .vectors import REORDERED, dense, get

wp.set_module_options(REORDERED)

Double: TypeAlias = wp.float64  # A dim texel must not vanish in a sum that holds the sun.


@wp.func
def excess(row: wp.array[Real], j: int, level: Double) -> Double:
    """By how much a texel's brightness exceeds a level."""
    texel = get(row, j)
    rest = Double(wp.abs(texel[0]) + wp.abs(texel[1]) + wp.abs(texel[2])) - level
    return wp.where(rest < Double(0.0), Double(0.0), rest)


@wp.func
def total_excess(row: wp.array[Real], width: int, level: Double) -> Double:
    total = Double(0.0)
    j = int(0)
    while j < width:
        total += excess(row, j, level)
        j += 1
    return total


@wp.kernel
def sum_rows(first: int, texels: wp.array2d[Vec3], sums_out: wp.array[Double]) -> None:
    i = first + wp.tid()
    sums_out[i] = total_excess(dense(texels[i], 3), texels.shape[1], Double(0.0))


@wp.kernel
def tabulate_rows(
    first: int,
    texels: wp.array2d[Vec3],
    levels: wp.array[Double],
    columns_out: wp.array2d[Real],
    sums_out: wp.array[Double],
) -> None:
    """Each row's cumulative chances and its weight. A texel weighs its excess over `levels[0]`, plus `levels[1]`."""
    i = first + wp.tid()
    row = dense(texels[i], 3)
    columns = dense(columns_out[i])
    width = texels.shape[1]
    level = levels[0]
    even = levels[1]
    sums_out[i] = total_excess(row, width, level) + even * Double(width)
    scale = Double(1.0) / sums_out[i]
    total = Double(0.0)
    j = int(0)
    while j < width:
        columns[j] = least(ONE, Real(total * scale))
        total += excess(row, j, level) + even
        j += 1
    columns[width] = ONE


@wp.kernel
def texel_adjoint(first: int, uv: wp.array[Vec2], d_radiance: wp.array[Vec3], d_texels_out: wp.array2d[Vec3]) -> None:
    """One thread per direction. They lie along the second axis, which keeps them on one core of the CPU."""
    _part, i = wp.tid()
    at, f = footprint(uv[i], d_texels_out.shape[0], d_texels_out.shape[1])
    top = d_radiance[i] * (ONE - f[1])
    bottom = d_radiance[i] * f[1]
    wp.atomic_add(d_texels_out, at[0], at[2], top * (ONE - f[0]))
    wp.atomic_add(d_texels_out, at[0], at[3], top * f[0])
    wp.atomic_add(d_texels_out, at[1], at[2], bottom * (ONE - f[0]))
    wp.atomic_add(d_texels_out, at[1], at[3], bottom * f[0])
