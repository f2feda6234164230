"""Ray marching through a density field, with empty-space skipping and early termination.

The part of a ray inside the bounds is cut into equal intervals no longer than the field's step. Each interval is
read at the same fraction of its length. Skipping changes the cost but never the samples.
"""

import warp as wp

from .density import Field, activate, density_at, diagonal, level_sum, occupancy_cell, to_cube
from .precision import HALF, ONE, TWO, ZERO, Real, Vec3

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
def next_sample(field: Field, walk: Walk, begin: int) -> tuple[int, Real]:
    """The first interval from `begin` on whose density reaches the floor, or `walk.count`; and that density."""
    k = begin
    density = Real(0.0)
    while k < walk.count:
        point = walk.start + walk.stride * Real(k)
        cell = occupancy_cell(field, point)
        clearance = int(field.clearance[cell[0], cell[1], cell[2]])
        if clearance == 0:
            density = activate(field, level_sum(field, point))
            if density >= field.floor:
                break
            k += 1
        else:
            # Jump to where the ray leaves the empty cube around this cell.
            jump = Real(walk.count)
            for axis in range(3):
                wall = cell[axis] + wp.where(walk.inverse_stride[axis] > ZERO, clearance, 1 - clearance)
                ahead = Real(wall) - point[axis] * Real(field.clearance.shape[axis])
                jump = wp.min(jump, ahead * walk.inverse_stride[axis])
            k += wp.max(int(jump), 0) + 1
    return k, density


@wp.func
def record_samples(
    field: Field,
    walk: Walk,
    max_depth: Real,
    begin: int,
    room: int,
    intervals_out: wp.array[int],
    density_out: wp.array[Real],
) -> int:
    """Count a ray's samples, and store the first `room` of them from index `begin` on."""
    count = int(0)
    depth = Real(0.0)
    k = int(0)
    while depth < max_depth:
        found, density = next_sample(field, walk, k)
        if found >= walk.count:
            break
        if count < room:
            intervals_out[begin + count] = found
            density_out[begin + count] = density
        count += 1
        depth += density * walk.length
        k = found + 1
    return count


@wp.struct
class Rays:
    origins: wp.array[Vec3]
    directions: wp.array[Vec3]
    jitter: wp.array[Real]


@wp.struct
class Notes:
    """Room for each ray's first samples, so that only the rare long ray is marched twice."""

    room: int
    intervals: wp.array[int]
    density: wp.array[Real]


@wp.struct
class Samples:
    rays: wp.array[wp.int64]
    intervals: wp.array[int]
    positions: wp.array[Vec3]
    distances: wp.array[Real]
    lengths: wp.array[Real]
    density: wp.array[Real]


@wp.kernel
def count_samples(
    first: int, field: Field, rays: Rays, max_depth: Real, notes_out: Notes, counts_out: wp.array[wp.int64]
) -> None:
    """One thread per ray."""
    ray = first + wp.tid()
    walk = begin_walk(field, rays.origins[ray], rays.directions[ray], rays.jitter[ray])
    room = notes_out.room
    count = record_samples(field, walk, max_depth, ray * room, room, notes_out.intervals, notes_out.density)
    counts_out[ray] = wp.int64(count)


@wp.kernel
def pack_samples(
    first: int, field: Field, rays: Rays, max_depth: Real, notes: Notes, offsets: wp.array[wp.int64], out: Samples
) -> None:
    """Lay the samples of all rays end to end; one thread per ray."""
    ray = first + wp.tid()
    begin = int(offsets[ray])
    count = int(offsets[ray + 1]) - begin
    if count == 0:
        return
    walk = begin_walk(field, rays.origins[ray], rays.directions[ray], rays.jitter[ray])
    if count > notes.room:
        record_samples(field, walk, max_depth, begin, count, out.intervals, out.density)
    else:
        for j in range(count):
            out.intervals[begin + j] = notes.intervals[ray * notes.room + j]
            out.density[begin + j] = notes.density[ray * notes.room + j]
    for i in range(begin, begin + count):
        distance = walk.near + (Real(out.intervals[i]) + rays.jitter[ray]) * walk.length
        out.rays[i] = wp.int64(ray)
        out.positions[i] = rays.origins[ray] + rays.directions[ray] * distance
        out.distances[i] = distance
        out.lengths[i] = walk.length


@wp.kernel
def traverse(
    first: int,
    field: Field,
    rays: Rays,
    max_depth: wp.array[Real],
    depth_out: wp.array[Real],
    distance_out: wp.array[Real],
) -> None:
    """Sum optical depth until it passes `max_depth`, and say where it did (or infinity); one thread per ray."""
    ray = first + wp.tid()
    walk = begin_walk(field, rays.origins[ray], rays.directions[ray], rays.jitter[ray])
    depth = Real(0.0)
    distance = Real(wp.inf)
    k = int(0)
    while True:
        found, density = next_sample(field, walk, k)
        if found >= walk.count:
            break
        depth += density * walk.length
        if depth > max_depth[ray]:
            distance = walk.near + (Real(found) + rays.jitter[ray]) * walk.length
            break
        k = found + 1
    depth_out[ray] = depth
    distance_out[ray] = distance


@wp.func
def outside_shell(field: Field, inside: Vec3, normal: Vec3) -> Vec3:
    """Move a point along its normal until it is out of the shell it lies in.

    In a crevice the density rises again before it reaches the floor. The point then stays where the density was
    least, so that light does not leak through the opposite wall.
    """
    position = inside
    start = density_at(field, position)
    least = start
    best = position
    # Density that stops a thousandth of the light per step no longer shadows even a grazing ray visibly.
    clear = wp.max(field.floor, wp.min(Real(1e-3) / field.step, Real(0.01) * start))
    for _step in range(int(diagonal(field) / field.step) + 1):
        position += normal * field.step
        density = density_at(field, position)
        if density <= least:
            least = density
            best = position
        if density <= clear or (density > start and least < HALF * start):
            break
    return best


@wp.kernel
def leave_shell(
    first: int, field: Field, positions: wp.array[Vec3], normals: wp.array[Vec3], positions_out: wp.array[Vec3]
) -> None:
    i = first + wp.tid()
    positions_out[i] = outside_shell(field, positions[i], normals[i])
