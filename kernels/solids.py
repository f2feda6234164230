"""The limit of an infinitely thin shell: a solid, whose field says how deep below its surface a point lies."""

import warp as wp

from .density import Field, level_sum, to_cube
from .fast import least, most
from .hash_grid import interpolate
from .precision import INFINITY, ONE, TWO, ZERO, Real, Vec3
from .walks import Walk, empty_stretch

wp.set_module_options({"enable_backward": False})

LIFT = 0.25  # Steps above the surface at which rays leave it
LEAP, LONGEST_LEAP = 0.8, 8  # Of the distance that the field claims to be free; and in steps


@wp.func
def is_solid(field: Field) -> bool:
    return field.relief > ZERO


@wp.func
def depth_at(field: Field, width: Real, point: Vec3) -> Real:
    return (level_sum(field, point) - field.bias) * width


@wp.func
def meet_solid(field: Field, walk: Walk, jitter: Real) -> Real:
    """The distance at which the depth first turns positive, or infinity."""
    width = wp.exp(-field.bias)
    k = int(0)
    outside = int(-2)  # The last sample at which all levels were read
    before = Real(0.0)  # Its depth
    while k < walk.count:
        point = walk.start + walk.stride * Real(k)
        ahead = empty_stretch(field, walk, point)
        if ahead == 0:
            depth = field.gains[0] * interpolate(field.table, field.levels[0], point) * width + field.relief  # At most
            if depth > ZERO:
                depth = depth_at(field, width, point)
                if depth > ZERO:
                    if outside != k - 1:
                        before = least(depth_at(field, width, point - walk.stride), ZERO)
                    back = depth / (depth - before)
                    # A second secant, on the side that still holds the root
                    middle = depth_at(field, width, point - walk.stride * back)
                    if middle <= ZERO:
                        back *= depth / (depth - middle)
                    else:
                        back += (ONE - back) * middle / (middle - before)
                    return walk.near + most(Real(k) + jitter - back, ZERO) * walk.length
                outside = k
                before = depth
            ahead = wp.clamp(int(ONE - Real(LEAP) * depth / walk.length), 1, LONGEST_LEAP)
        k += ahead
    return INFINITY


@wp.func
def solid_slope(field: Field, position: Vec3) -> Vec3:
    """The gradient of `level_sum` from differences over a step each way, which unlike `level_slope` shows no cells."""
    point = to_cube(field, position)
    slope = Vec3()
    for axis in range(3):
        offset = Vec3()
        offset[axis] = field.step * field.inverse_size[axis]
        slope[axis] = level_sum(field, point + offset) - level_sum(field, point - offset)
    return slope / (TWO * field.step)
