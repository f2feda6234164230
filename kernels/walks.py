"""A ray's walk through a density field, with empty-space skipping.

The part of a ray inside the bounds is cut into equal intervals no longer than the field's step. Each interval is
read at the same fraction of its length. Skipping changes the cost but never the samples.
"""

import warp as wp

from .density import Field, activate, diagonal, level_sum, occupancy_cell, to_cube
from .fast import least
from .precision import ONE, TWO, ZERO, Real, Vec3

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
    for axis in range(3):
        slowness[axis] = ONE / wp.where(wp.abs(speed[axis]) < Real(PARALLEL), Real(PARALLEL), speed[axis])
    to_low = wp.cw_mul(-start, slowness)
    to_high = wp.cw_mul(Vec3(ONE) - start, slowness)
    near = wp.max(wp.max(wp.min(to_low, to_high)), ZERO)
    span = wp.min(wp.max(to_low, to_high)) - near

    walk = Walk()
    # A ray that is not finite, or has no direction, is longer than the diagonal or fails both comparisons.
    if span > ZERO and span < TWO * diagonal(field) and wp.isfinite(start) and wp.isfinite(speed):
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
    cell = occupancy_cell(field, point)
    clearance = int(field.clearance[cell[0], cell[1], cell[2]])
    if clearance == 0:
        return 0
    jump = Real(walk.count)
    for axis in range(3):
        wall = cell[axis] + wp.where(walk.inverse_stride[axis] > ZERO, clearance, 1 - clearance)
        ahead = Real(wall) - point[axis] * Real(field.clearance.shape[axis])
        jump = least(ahead * walk.inverse_stride[axis], jump)
    return wp.max(int(jump), 0) + 1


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
