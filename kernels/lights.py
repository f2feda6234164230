"""Latitude-longitude environment maps: lookup and importance sampling; one thread per direction.

Row i and column j of an H x W map lie at theta = pi (i + 1/2) / H and phi = pi - 2 pi (j + 1/2) / W + turn.
"""

from typing import Any

import warp as wp

from .fast import angle, least, most, on_circle
from .hash_grid import mix
from .precision import HALF, ONE, PI, TAU, TWO, ZERO, Real, Vec2, Vec3

wp.set_module_options({"enable_backward": False})


@wp.func
def to_map(w: Vec3, turn: Real) -> Vec2:
    """Column and row of a direction, each from 0 to 1."""
    u = HALF - (angle(w[1], w[0]) - turn) * (ONE / TAU)
    return Vec2(u - wp.floor(u), angle(wp.sqrt(w[0] * w[0] + w[1] * w[1]), w[2]) * (ONE / PI))


@wp.func
def footprint(uv: Vec2, height: int, width: int) -> tuple[wp.vec4i, Vec2]:
    """Top and bottom rows, left and right columns, and the bilinear fractions. Columns wrap; rows stop at the poles."""
    x = uv[0] * Real(width) - HALF
    y = uv[1] * Real(height) - HALF
    column = wp.clamp(int(wp.floor(x)), -1, width - 1)
    row = wp.clamp(int(wp.floor(y)), -1, height - 1)
    left = wp.where(column < 0, width - 1, column)
    right = wp.where(column + 1 == width, 0, column + 1)
    return wp.vec4i(wp.max(row, 0), wp.min(row + 1, height - 1), left, right), Vec2(x - Real(column), y - Real(row))


@wp.func
def texel_at(texels: wp.array2d[Any], uv: Vec2) -> Any:
    at, f = footprint(uv, texels.shape[0], texels.shape[1])
    top = mix(texels[at[0], at[2]], texels[at[0], at[3]], f[0])
    bottom = mix(texels[at[1], at[2]], texels[at[1], at[3]], f[0])
    return mix(top, bottom, f[1])


@wp.kernel
def lookup(
    first: int,
    texels: wp.array2d[Vec3],
    turn: Real,
    directions: wp.array[Vec3],
    uv_out: wp.array[Vec2],
    radiance_out: wp.array[Vec3],
) -> None:
    i = first + wp.tid()
    uv = to_map(directions[i], turn)
    uv_out[i] = uv
    radiance_out[i] = texel_at(texels, uv)


@wp.kernel
def direction_adjoint(
    first: int,
    texels: wp.array2d[Vec3],
    directions: wp.array[Vec3],
    uv: wp.array[Vec2],
    d_radiance: wp.array[Vec3],
    d_directions_out: wp.array[Vec3],
) -> None:
    i = first + wp.tid()
    at, f = footprint(uv[i], texels.shape[0], texels.shape[1])
    along = mix(texels[at[0], at[3]] - texels[at[0], at[2]], texels[at[1], at[3]] - texels[at[1], at[2]], f[1])
    down = mix(texels[at[1], at[2]] - texels[at[0], at[2]], texels[at[1], at[3]] - texels[at[0], at[3]], f[0])
    d_phi = -wp.dot(along, d_radiance[i]) * Real(texels.shape[1]) / TAU
    d_theta = wp.dot(down, d_radiance[i]) * Real(texels.shape[0]) / PI
    w = directions[i]
    ring = wp.sqrt(w[0] * w[0] + w[1] * w[1])
    total = Vec3()
    if ring > Real(1e-12):  # The map has no derivative at its poles.
        total = Vec3(-w[1], w[0], ZERO) * (d_phi / (ring * ring))
        total += Vec3(w[0] * w[2] / ring, w[1] * w[2] / ring, -ring) * (d_theta / wp.length_sq(w))
    d_directions_out[i] = total


@wp.struct
class Distribution:
    """See `wrender.ops.EnvDistribution`."""

    rows: wp.array[Real]
    columns: wp.array2d[Real]


@wp.func
def invert(cdf: wp.array[Real], u: Real) -> tuple[int, Real]:
    """The bin that holds `u`, and how far into that bin it lies."""
    last = cdf.shape[0] - 2
    stride = int(1)
    while stride <= last >> 2:
        stride <<= 2
    low = int(0)
    while stride > 0:  # By quarters and by counting, since the CPU would make a choice into an unpredictable branch
        passed = int(0)
        for quarter in range(1, 4):
            passed += int(cdf[wp.min(low + quarter * stride, last) & 0x7FFFFFFF] <= u)
        low += passed * stride
        stride >>= 2
    low = wp.min(low, last)
    return low, least(most((u - cdf[low]) / (cdf[low + 1] - cdf[low]), ZERO), ONE)


@wp.func
def tent(u: Real) -> Real:
    """An offset from -1 to 1, with the density of a linear interpolation's weight."""
    return (ONE - wp.sqrt(TWO * least(u, ONE - u))) * wp.where(u < HALF, -ONE, ONE)


@wp.func
def sample_map(table: Distribution, turn: Real, u: Vec2) -> tuple[Vec3, Vec2]:
    """Choose a texel, then a direction by that texel's weight in a lookup, so that a one-texel sun gives no noise.

    Returns the direction and its place on the map.
    """
    row, down = invert(table.rows, u[0])
    column, along = invert(table.columns[row], u[1])
    x = (Real(column) + HALF + tent(along)) / Real(table.columns.shape[1] - 1)
    y = (Real(row) + HALF + tent(down)) / Real(table.columns.shape[0])
    polar = on_circle(HALF * y)
    around = on_circle(HALF + turn / TAU - x) * wp.abs(polar[1])  # Folds back what lies beyond a pole
    return Vec3(around[0], around[1], polar[0]), Vec2(x - wp.floor(x), y)


@wp.kernel
def sample(first: int, table: Distribution, turn: Real, u: wp.array[Vec2], directions_out: wp.array[Vec3]) -> None:
    i = first + wp.tid()
    direction, _uv = sample_map(table, turn, u[i])
    directions_out[i] = direction


@wp.func
def chance_in_row(table: Distribution, row: int, left: int, right: int, f: Real) -> Real:
    cdf = table.columns[row]
    return (table.rows[row + 1] - table.rows[row]) * mix(cdf[left + 1] - cdf[left], cdf[right + 1] - cdf[right], f)


@wp.func
def per_steradian(density: Real, w: Vec3) -> Real:
    """From a density over the unit square of the map."""
    return density / (TAU * PI * most(wp.sqrt((w[0] * w[0] + w[1] * w[1]) / wp.length_sq(w)), Real(1e-7)))


@wp.kernel
def density(first: int, table: Distribution, turn: Real, directions: wp.array[Vec3], pdf_out: wp.array[Real]) -> None:
    i = first + wp.tid()
    height = table.columns.shape[0]
    width = table.columns.shape[1] - 1
    at, f = footprint(to_map(directions[i], turn), height, width)
    chance = mix(chance_in_row(table, at[0], at[2], at[3], f[0]), chance_in_row(table, at[1], at[2], at[3], f[0]), f[1])
    pdf_out[i] = per_steradian(chance * Real(height * width), directions[i])
