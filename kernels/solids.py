"""The limit of an infinitely thin shell: a solid, whose field says how deep below its surface a point lies."""

import warp as wp

from .density import Field, level_sum, to_cube
from .fast import exp, least, most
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
def finer_levels(field: Field, point: Vec3) -> Real:
    total = Real(0.0)
    for level in range(1, field.levels.shape[0]):
        total += field.gains[level] * interpolate(field.table, field.levels[level], point)
    return total


@wp.func
def enter_solid(field: Field, walk: Walk, begin: int) -> tuple[int, Real, Real]:
    """The first sample from `begin` on at which `level_sum` exceeds the bias, or at least `walk.count`.

    Then by how much, and the same for the sample before, or infinity if that was not read in full.
    """
    scale = exp(field.bias)  # What a unit of depth adds to the sum
    relief = field.relief * scale
    leap = Real(LEAP) / (walk.length * scale)
    k = begin
    depth = Real(0.0)
    before = Real(INFINITY)
    while k < walk.count:
        point = walk.start + walk.stride * Real(k)
        ahead = empty_stretch(field, walk, point)
        known = Real(INFINITY)
        if ahead == 0:
            depth = field.gains[0] * interpolate(field.table, field.levels[0], point)
            if depth > -relief:
                depth += finer_levels(field, point)
                if depth > ZERO:
                    break
                known = depth
            else:
                depth += relief
            ahead = 1
            if leap * depth <= -ONE:  # As a branch, this lets the CPU start on the next sample early.
                ahead = int(least(ONE - leap * depth, Real(LONGEST_LEAP)))
        before = wp.where(ahead == 1, known, INFINITY)
        k += ahead
    return k, depth, before


@wp.func
def find_surface(field: Field, walk: Walk, jitter: Real, begin: int, roughly: bool) -> Real:
    """`meet_solid` from sample `begin` on.

    `roughly` gives the first sample inside instead. Not so for the walk's last, which may lie beyond the ray's end.
    """
    k, depth, before = enter_solid(field, walk, begin)
    if k >= walk.count:
        return INFINITY
    back = Real(0.0)
    if not roughly or k == walk.count - 1:
        point = walk.start + walk.stride * Real(k)
        if before > ZERO:
            before = least(level_sum(field, point - walk.stride) - field.bias, ZERO)
        back = depth / (depth - before)
        # A second secant, on the side that still holds the root
        middle = level_sum(field, point - walk.stride * back) - field.bias
        onward = back + (ONE - back) * middle / (middle - before)
        back = wp.where(middle <= ZERO, back * depth / (depth - middle), onward)
    return walk.near + most(Real(k) + jitter - back, ZERO) * walk.length


@wp.func
def meet_solid(field: Field, walk: Walk, jitter: Real) -> Real:
    """The distance at which the depth first turns positive, or infinity."""
    return find_surface(field, walk, jitter, 0, False)


@wp.func
def solid_slope(field: Field, position: Vec3) -> Vec3:
    """The gradient of `level_sum` from differences over a step each way, which unlike `level_slope` shows no cells."""
    point = to_cube(field, position)
    slope = Vec3()
    for index in range(field.levels.shape[0]):
        level = field.levels[index]
        for axis in range(3):
            ahead = Vec3(point)
            behind = Vec3(point)
            ahead[axis] = point[axis] + field.step * field.inverse_size[axis]
            behind[axis] = point[axis] - field.step * field.inverse_size[axis]
            rise = interpolate(field.table, level, ahead) - interpolate(field.table, level, behind)
            slope[axis] += field.gains[index] * rise
    return slope / (TWO * field.step)
