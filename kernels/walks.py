"""A ray's walk through a density field, with empty-space skipping.

The part of a ray inside the bounds is cut into equal intervals no longer than the field's step. Each interval is
read at the same fraction of its length. Skipping changes the cost but never the samples.
"""

import warp as wp

from .density import Field, activate, diagonal, level_sum, to_cube
from .fast import least, most
from .hash_grid import split
from .precision import INFINITY, ONE, TWO, ZERO, Real, Vec3

wp.set_module_options({"enable_backward": False})

PARALLEL = 1e-20  # Stands in for a zero component of a direction.


@wp.struct
class Walk:
    """A ray cut into intervals. Points are in the field's unit cube."""

    start: Vec3  # The first interval's sample point
    stride: Vec3
    inverse_stride: Vec3  # Intervals per occupancy cell along each axis
    near: Real  # Distance to the start of the first interval
    length: Real
    count: int


@wp.func
def begin_walk(field: Field, origin: Vec3, direction: Vec3, jitter: Real) -> Walk:
    start = to_cube(field, origin)
    speed = wp.cw_mul(direction, field.inverse_size)
    slowness = Vec3()
    near = Real(0.0)
    far = Real(INFINITY)
    for axis in range(3):
        slowness[axis] = ONE / wp.where(wp.abs(speed[axis]) < Real(PARALLEL), Real(PARALLEL), speed[axis])
        to_low = -start[axis] * slowness[axis]
        to_high = (ONE - start[axis]) * slowness[axis]
        near = most(least(to_low, to_high), near)
        far = least(most(to_low, to_high), far)
    span = far - near
    poison = wp.dot(start, Vec3()) + wp.dot(speed, Vec3())  # NaN unless both are finite; `wp.isfinite` is slower.

    walk = Walk()
    # A ray that is not finite, or has no direction, is longer than the diagonal or fails both comparisons.
    if span > poison and span < TWO * diagonal(field):
        cells = Vec3(Real(field.clearance.shape[0]), Real(field.clearance.shape[1]), Real(field.clearance.shape[2]))
        walk.count = int(wp.ceil(span / field.step))
        walk.length = span / Real(walk.count)
        walk.near = near
        walk.start = start + speed * (near + jitter * walk.length)
        walk.stride = speed * walk.length
        walk.inverse_stride = wp.cw_div(slowness, cells) / walk.length
    return walk


@wp.func
def empty_stretch(field: Field, walk: Walk, point: Vec3) -> int:
    """How many samples, from this one on, lie in the empty cube around its cell."""
    x, fx = split(point[0], field.clearance.shape[0])
    y, fy = split(point[1], field.clearance.shape[1])
    z, fz = split(point[2], field.clearance.shape[2])
    clearance = int(field.clearance[x & 0x7FFFFFFF, y & 0x7FFFFFFF, z & 0x7FFFFFFF])  # See `locate`.
    if clearance == 0:
        return 0
    inside = Vec3(fx, fy, fz)
    jump = Real(walk.count)
    for axis in range(3):
        behind = wp.abs(wp.where(walk.inverse_stride[axis] > ZERO, ZERO, ONE) - inside[axis])
        jump = least((Real(clearance) - behind) * wp.abs(walk.inverse_stride[axis]), jump)
    return int(jump) + 1


@wp.func
def next_sample(field: Field, walk: Walk, begin: int) -> tuple[int, Real]:
    """The first interval from `begin` on whose density reaches the floor, or `walk.count`; and that density."""
    k = begin
    density = Real(0.0)
    while k < walk.count:
        point = walk.start + walk.stride * Real(k)
        empty = empty_stretch(field, walk, point)
        if empty == 0:
            density = activate(field, level_sum(field, point))
            if density >= field.floor:
                break
        k += wp.max(empty, 1)
    return k, density
