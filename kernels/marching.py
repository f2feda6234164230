"""Ray marching through a density field, with early termination."""

import warp as wp

from .density import Field, density_at, diagonal
from .precision import HALF, INFINITY, ZERO, Real, Vec3
from .solids import LIFT, is_solid, meet_solid, solid_slope
from .walks import Walk, begin_walk, next_sample

wp.set_module_options({"enable_backward": False})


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
    if is_solid(field):
        distance = meet_solid(field, walk, rays.jitter[ray])
        depth = wp.where(distance < INFINITY, INFINITY, ZERO)
    while not is_solid(field):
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
    if is_solid(field):
        return inside + normal * (Real(LIFT) * field.step)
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


@wp.kernel
def solid_slopes(first: int, field: Field, positions: wp.array[Vec3], slopes_out: wp.array[Vec3]) -> None:
    i = first + wp.tid()
    slopes_out[i] = solid_slope(field, positions[i])
