"""A ray's flight through one volume, whose density is taken to be constant in each interval of the walk.

A ray that leaves a soft surface must not be shadowed by the shell it starts in. It therefore carries a *shield*: the
lowest density that it has met so far, less a trace, which is taken off the density ahead. On the way out of a shell
nothing is left; once the ray has seen empty space, the shield is gone. Unlike moving the ray's origin, this is a
continuous function of the densities, so its gradient can be given in full.
"""

import warp as wp

from .density import Field, diagonal
from .fast import least, most
from .precision import INFINITY, ONE, ZERO, Real, Vec3
from .solids import find_surface
from .walks import Walk, begin_walk, next_sample

wp.set_module_options({"enable_backward": False})

TRACE = 0.01  # Optical depth along the diagonal. A shield ends at this density, so that it has no kink at zero.
HEAD_START = 4.0  # Steps. A ray passes through so much of its own surface, which the cells make bumpy.
DENSEST = 100.0  # Optical depth of one interval. More would change nothing but the rounding of distances.


@wp.struct
class Segment:
    origin: Vec3
    direction: Vec3
    far: Real
    jitter: Real
    shield: Real
    source: int  # The volume to which the shield applies


@wp.struct
class Flight:
    depth: Real  # Optical
    distance: Real  # To where the ray ended, or infinity
    sampled: Real  # To the sample of the interval in which it ended
    interval: int
    density: Real  # There, less the shield


@wp.func
def head_start(field: Field, volume: int, ray: Segment) -> Real:
    return wp.where(ray.source == volume, Real(HEAD_START) * field.step, ZERO)


@wp.func
def begin_flight(field: Field, volume: int, ray: Segment) -> tuple[Walk, Real]:
    """The walk up to the segment's end, and how many intervals long that is."""
    skipped = head_start(field, volume, ray)
    walk = begin_walk(field, ray.origin + ray.direction * skipped, ray.direction, ray.jitter)
    walk.near = walk.near + skipped
    reach = Real(0.0)
    if walk.count > 0:
        reach = wp.clamp((ray.far - walk.near) / walk.length, ZERO, Real(walk.count))
        walk.count = int(wp.ceil(reach))
    return walk, reach


@wp.func
def shield_in(ray: Segment, volume: int) -> Real:
    return wp.where(ray.source == volume, ray.shield, ZERO)


@wp.func
def shield_at(field: Field, density: Real) -> Real:
    """The most that a shield can be after passing this density."""
    return wp.max(density - Real(TRACE) / diagonal(field), ZERO)


@wp.func
def capped(walk: Walk, density: Real) -> Real:
    return least(density, Real(DENSEST) / walk.length)


@wp.func
def first_interval(walk: Walk, free: Real) -> int:
    """Where to begin, if the ray is known to meet nothing before the distance `free`."""
    return int(least(most((free - walk.near) / walk.length - ONE, ZERO), Real(walk.count)))


@wp.func
def fly_to_solid(field: Field, volume: int, ray: Segment, free: Real, roughly: bool) -> Flight:
    walk, _reach = begin_flight(field, volume, ray)
    flight = Flight()
    flight.distance = find_surface(field, walk, ray.jitter, first_interval(walk, free), roughly)
    flight.sampled = flight.distance
    flight.depth = wp.where(flight.distance < ray.far, INFINITY, ZERO)
    return flight


@wp.func
def fly(field: Field, volume: int, ray: Segment, free: Real, limit: Real) -> Flight:
    """Sum optical depth along a segment, until it passes `limit`."""
    walk, reach = begin_flight(field, volume, ray)
    shield = shield_in(ray, volume)
    flight = Flight()
    flight.distance = INFINITY
    k = first_interval(walk, free)
    while True:
        found, density = next_sample(field, walk, k)
        if found >= walk.count:
            break
        if shield > ZERO:
            shield = wp.where(found > k, ZERO, wp.min(shield, shield_at(field, density)))
        density = capped(walk, density - shield)
        depth = flight.depth + density * walk.length * least(reach - Real(found), ONE)
        if depth > limit:
            flight.distance = walk.near + Real(found) * walk.length + (limit - flight.depth) / density
            flight.sampled = walk.near + (Real(found) + ray.jitter) * walk.length
            flight.interval = found
            flight.density = density
            flight.depth = INFINITY
            break
        flight.depth = depth
        k = found + 1
    return flight
