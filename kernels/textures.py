"""Images and per-vertex values on meshes. A lookup is a weighted sum of four rows of a table."""

import warp as wp

from .precision import HALF, ONE, ZERO, Real, Vec2, Vec3, Vec4

wp.set_module_options({"enable_backward": False})

REPEAT, CLAMP, MIRROR = 0, 1, 2


@wp.struct
class Texture:
    values: wp.array[Real]
    channels: int
    height: int  # Zero for per-vertex values
    width: int
    wrap: wp.vec2i
    first_vertex: int
    column: int  # The first of those in a `Look` that it fills
    columns: int
    gradient: int  # Where that begins in the `Sums`, or -1


@wp.struct
class Taps:
    rows: wp.vec4i
    weights: Vec4


@wp.func
def bilinear(at: wp.vec4i, f: Vec2, width: int) -> Taps:
    """From the top and bottom rows, the left and right columns, and the fractions across and down."""
    rows = wp.vec4i(at[0] * width + at[2], at[0] * width + at[3], at[1] * width + at[2], at[1] * width + at[3])
    return Taps(rows, Vec4((ONE - f[1]) * (ONE - f[0]), (ONE - f[1]) * f[0], f[1] * (ONE - f[0]), f[1] * f[0]))


@wp.func
def neighbours(u: Real, size: int, wrap: int) -> tuple[int, int, Real]:
    """The texels on either side of a coordinate, and the fraction between their centres."""
    inside = u - wp.floor(u)
    if wrap == CLAMP:
        inside = wp.clamp(u, ZERO, ONE)
    elif wrap == MIRROR:
        inside = wp.abs(u - Real(2.0) * wp.rint(HALF * u))
    x = inside * Real(size) - HALF
    low = wp.clamp(int(wp.floor(x)), -1, size - 1)
    before = wp.where(low >= 0, low, wp.where(wrap == REPEAT, size - 1, 0))
    after = wp.where(low + 1 < size, low + 1, wp.where(wrap == REPEAT, 0, size - 1))
    return before, after, x - Real(low)


@wp.func
def image_taps(texture: Texture, uv: Vec2) -> Taps:
    left, right, across = neighbours(uv[0], texture.width, texture.wrap[0])
    top, bottom, down = neighbours(uv[1], texture.height, texture.wrap[1])
    return bilinear(wp.vec4i(top, bottom, left, right), Vec2(across, down), texture.width)


@wp.func
def fetch(texture: Texture, taps: Taps) -> Vec3:
    """A table with one channel gives it three times."""
    total = Vec3()
    step = texture.channels // 3
    for tap in range(4):
        row = taps.rows[tap] * texture.channels
        value = Vec3(texture.values[row], texture.values[row + step], texture.values[row + 2 * step])
        total += value * taps.weights[tap]
    return total
