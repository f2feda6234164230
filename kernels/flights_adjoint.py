"""Derivatives of a flight's optical depth: for the values of a dense grid, and for the ends of the ray."""

import warp as wp

from .density import Field, activate, level_slope, level_sum, to_cube
from .flights import Segment, begin_flight, capped, head_start, shield_at, shield_in
from .hash_grid import corner_factors, corner_slopes, locate, weight_gradient
from .precision import HALF, ONE, ZERO, Real, Vec3
from .textures import Sums
from .walks import Walk, next_sample

wp.set_module_options({"enable_backward": False})


@wp.func
def add_to_grid(field: Field, point: Vec3, amount: Real, start: int, sums_out: Sums) -> None:
    """The adjoint of `level_sum`, for a grid whose gradient begins at `start`."""
    rows, f = locate(field.levels[0], point)
    for c in range(8):
        w = corner_factors(c, f)
        wp.atomic_add(sums_out, start + rows[c], wp.float64(amount * w[0] * w[1] * w[2]))


@wp.func
def add_slope_to_grid(field: Field, point: Vec3, d_slope: Vec3, start: int, sums_out: Sums) -> None:
    """The adjoint of `level_slope`."""
    rows, f = locate(field.levels[0], point)
    inside = wp.max(wp.min(point, Vec3(ONE)), Vec3())
    for c in range(8):
        g = weight_gradient(corner_factors(c, f), corner_slopes(c, field.levels[0], inside))
        wp.atomic_add(sums_out, start + rows[c], wp.float64(wp.dot(g, wp.cw_mul(d_slope, field.inverse_size))))


@wp.func
def density_in(field: Field, volume: int, ray: Segment, walk: Walk, interval: int) -> Real:
    """The density that `fly` finds in one interval."""
    shield = shield_in(ray, volume)
    for k in range(interval + 1):
        if shield == ZERO:
            break
        shield = wp.min(shield, shield_at(field, level_sum(field, walk.start + walk.stride * Real(k))))
    return capped(walk, level_sum(field, walk.start + walk.stride * Real(interval)) - shield)


@wp.func
def pull_flight(
    field: Field, volume: int, ray: Segment, d_depth: Real, interval: int, d_density: Real, start: int, sums_out: Sums
) -> None:
    """Add the gradient of a segment's optical depth, and of the density in one interval (or -1), to a grid's.

    No space is skipped: empty cells are owed their gradient too. What a shield takes off goes to its *anchor*, the
    sample that set it.
    """
    walk, reach = begin_flight(field, volume, ray)
    shield = shield_in(ray, volume)
    anchor = to_cube(field, ray.origin)
    owed = Real(0.0)
    begin = wp.where(d_depth == ZERO and shield == ZERO, wp.max(interval, 0), 0)
    end = wp.max(wp.where(d_depth == ZERO, 0, walk.count), interval + 1)
    for k in range(begin, end):
        point = walk.start + walk.stride * Real(k)
        amount = d_depth * walk.length * wp.clamp(reach - Real(k), ZERO, ONE) + wp.where(k == interval, d_density, ZERO)
        add_to_grid(field, point, amount, start, sums_out)
        if shield > ZERO:
            lower = shield_at(field, level_sum(field, point))
            if lower < shield:
                add_to_grid(field, anchor, -owed, start, sums_out)
                shield = lower
                anchor = point
                owed = ZERO
            owed += amount
    if shield > ZERO:
        add_to_grid(field, anchor, -owed, start, sums_out)


@wp.func
def face_slope(field: Field, walk: Walk, ray: Segment, distance: Real, shield: Real) -> Vec3:
    """The density's jump where a ray crosses a face of the box, as a slope integrated along the ray."""
    point = to_cube(field, ray.origin + ray.direction * distance)
    axis = int(wp.argmax(wp.abs(point - Vec3(HALF))))
    density = capped(walk, wp.max(activate(field, level_sum(field, point)) - shield, ZERO))
    slope = Vec3()
    if density >= field.floor:
        slope[axis] = wp.sign(HALF - point[axis]) * density / wp.max(wp.abs(ray.direction[axis]), Real(1e-6))
    return slope


@wp.func
def end_gradient(field: Field, volume: int, ray: Segment, pivot: Real) -> Vec3:
    """The gradient of a segment's optical depth for one of its ends, while it turns about the point at `pivot`.

    With a pivot of zero the far end moves. Otherwise the origin does, and the pivot is the sample nearest the far end.
    """
    walk, reach = begin_flight(field, volume, ray)
    if walk.count == 0:
        return Vec3()
    # A point at distance t moves by (lever + rate * t) times as much as the end.
    lever = wp.where(pivot > ZERO, ONE, ZERO)
    rate = wp.where(pivot > ZERO, -ONE / pivot, ONE / ray.far)
    shield = shield_in(ray, volume)
    anchor = Vec3()  # The slope there, times its lever
    total = Vec3()
    k = int(0)
    while True:
        found, density = next_sample(field, walk, k)
        shield = wp.where(found > k, ZERO, shield)
        if found >= walk.count:
            break
        slope = level_slope(field, walk.start + walk.stride * Real(found))
        if field.exponential != 0:
            # The jump to zero at the floor is a slope too, which is spread over the densities just above it.
            slope *= capped(walk, density) + field.floor * field.floor / density
        slope *= lever + rate * (walk.near + (Real(found) + ray.jitter) * walk.length)
        if shield_at(field, density) < shield:
            shield = shield_at(field, density)
            anchor = slope
        total += wp.where(shield > ZERO, slope - anchor, slope) * (walk.length * wp.min(reach - Real(found), ONE))
        k = found + 1

    end = walk.near + reach * walk.length
    leaves = end < ray.far * Real(0.9999)
    if walk.near > head_start(field, volume, ray):
        shift = wp.where(pivot > ZERO and not leaves, pivot - ray.far, ZERO)
        total += face_slope(field, walk, ray, walk.near, ZERO) * (lever + rate * (walk.near + shift))
    if leaves:
        total += face_slope(field, walk, ray, end, shield) * (lever + rate * end)
    total -= ray.direction * wp.dot(total, ray.direction)

    # An end that lies in the box also lengthens or shortens the segment.
    if wp.where(pivot > ZERO, walk.near == ZERO, not leaves):
        point = to_cube(field, ray.origin + ray.direction * wp.where(pivot > ZERO, ZERO, ray.far))
        density = capped(walk, wp.max(activate(field, level_sum(field, point)) - shield, ZERO))
        total += ray.direction * wp.where(density >= field.floor, wp.where(pivot > ZERO, -density, density), ZERO)
    return total
