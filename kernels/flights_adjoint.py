"""Derivatives of a flight's optical depth: for the values of a dense grid, and for the ends of the ray."""

import warp as wp

from .density import Field, activate, level_slope, level_sum, to_cube
from .fast import FUSED, least
from .flights import Segment, begin_flight, capped, head_start, shield_at, shield_in
from .hash_grid import corner_factors, corner_slopes, locate, weight_gradient
from .precision import HALF, ONE, TWO, ZERO, Real, Vec3
from .sums import CROSSINGS, Crossing, Sums, add_now, add_vector, is_noted, note_crossing
from .walks import PARALLEL, Walk, next_sample
from .world import World

wp.set_module_options(FUSED)

ALL = 2**31 - 1
ROUNDING = 1e-5  # More than that of a point in the unit cube


@wp.func
def add_to_grid(field: Field, point: Vec3, amount: Real, start: int, owned: wp.vec2i, sums_out: Sums) -> None:
    """The adjoint of `level_sum`, for a range of rows of a grid whose gradient begins at `start`."""
    rows, f = locate(field.levels[0], point)
    for c in range(8):
        w = corner_factors(c, f)
        if rows[c] >= owned[0] and rows[c] < owned[1]:
            add_now(start + rows[c], amount * w[0] * w[1] * w[2], sums_out)


@wp.func
def add_slope_to_grid(field: Field, point: Vec3, d_slope: Vec3, start: int, sums_out: Sums) -> None:
    """The adjoint of `level_slope`."""
    rows, f = locate(field.levels[0], point)
    inside = wp.max(wp.min(point, Vec3(ONE)), Vec3())
    for c in range(8):
        g = weight_gradient(corner_factors(c, f), corner_slopes(c, field.levels[0], inside))
        add_vector(start + rows[c], 0, wp.cw_mul(g, wp.cw_mul(d_slope, field.inverse_size)), sums_out)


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
def slab_of(field: Field, walk: Walk, owner: int, owners: int) -> tuple[wp.vec2i, wp.vec2i]:
    """An owner's range of a grid's rows, and a range of intervals outside which a walk does not touch them."""
    if owners == 1:
        return wp.vec2i(0, ALL), wp.vec2i(0, ALL)
    level = field.levels[0]
    low = int(wp.int64(level[0] + 1) * wp.int64(owner) // wp.int64(owners))
    high = int(wp.int64(level[0] + 1) * wp.int64(owner + 1) // wp.int64(owners))
    # The outer slabs also take what rounding puts outside the box.
    begin = wp.where(low == 0, -ONE, Real(low - 1) / Real(level[0]) - Real(ROUNDING))
    end = wp.where(high > level[0], TWO, Real(high) / Real(level[0]) + Real(ROUNDING))
    stride = wp.where(wp.abs(walk.stride[0]) < Real(PARALLEL), Real(PARALLEL), walk.stride[0])
    a = wp.clamp((begin - walk.start[0]) / stride, -ONE, Real(walk.count))
    b = wp.clamp((end - walk.start[0]) / stride, -ONE, Real(walk.count))
    intervals = wp.vec2i(int(wp.ceil(wp.min(a, b))), int(wp.floor(wp.max(a, b))) + 1)
    return wp.vec2i(low, high) * ((level[1] + 1) * (level[2] + 1)), intervals


@wp.func
def add_crossing(world: World, crossing: Crossing, owner: int, owners: int, sums_out: Sums) -> None:
    """To an owner's slab of the grid.

    No space is skipped: empty cells are owed their gradient too. What a shield takes off goes to its *anchor*, the
    sample that set it.
    """
    field = world.volumes[crossing.volume].field
    start = world.volumes[crossing.volume].gradient
    walk, reach = begin_flight(field, crossing.volume, crossing.ray)
    owned, within = slab_of(field, walk, owner, owners)
    shield = shield_in(crossing.ray, crossing.volume)
    anchor = to_cube(field, crossing.ray.origin)
    owed = Real(0.0)
    begin = wp.max(within[0], wp.where(crossing.d_depth == ZERO, crossing.interval, 0))
    end = wp.max(wp.where(crossing.d_depth == ZERO, 0, walk.count), crossing.interval + 1)
    k = int(0)
    while True:
        if shield == ZERO:  # Until then, every owner must follow the shield.
            k = wp.max(k, begin)
            end = wp.min(end, within[1])
        if k >= end:
            break
        point = walk.start + walk.stride * Real(k)
        amount = crossing.d_depth * walk.length * least(reach - Real(k), ONE)
        amount = wp.where(k < walk.count, amount, ZERO) + wp.where(k == crossing.interval, crossing.d_density, ZERO)
        add_to_grid(field, point, amount, start, owned, sums_out)
        if shield > ZERO:
            lower = shield_at(field, level_sum(field, point))
            if lower < shield:
                add_to_grid(field, anchor, -owed, start, owned, sums_out)
                shield = lower
                anchor = point
                owed = ZERO
            owed += amount
        k += 1
    if shield > ZERO:
        add_to_grid(field, anchor, -owed, start, owned, sums_out)


@wp.func
def pull_crossing(world: World, crossing: Crossing, sums_out: Sums) -> None:
    if is_noted(sums_out, world.volumes[crossing.volume].gradient):
        note_crossing(crossing, sums_out)
    else:
        add_crossing(world, crossing, 0, 1, sums_out)


@wp.kernel
def settle_crossings(first: int, world: World, sums_out: Sums) -> None:
    owner = first + wp.tid()
    for lane in range(sums_out.tallies.shape[0]):
        for index in range(sums_out.tallies[lane, CROSSINGS]):
            add_crossing(world, sums_out.crossings[lane, index], owner, sums_out.owners, sums_out)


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
