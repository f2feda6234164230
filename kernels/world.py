"""A scene as the path tracer's kernels read it, and where a ray ends in it.

A *thing* is what has one material: a volume, or some faces of a mesh. Volume v is thing v.
"""

from typing import TypeAlias

import warp as wp

from .cones import free_length
from .density import Field
from .fast import least
from .flights import Flight, Segment, fly, fly_to_solid
from .lights import Distribution
from .paints import Paint
from .precision import INFINITY, ONE, ZERO, Real, Vec2, Vec3, Vec4
from .sobol import Dice, roll
from .solids import is_solid
from .textures import Texture
from .triangles import Tree, cast_ray

wp.set_module_options({"enable_backward": False})

SURFACE, MEDIUM, GLOW = 0, 1, 2
OPAQUE_DEPTH = 12.0

# A material at one point. A medium keeps (g + 1) / 2 in place of its roughness. The normal is in tangent space on a
# mesh, and in the world's frame in a volume that has normals of its own.
Look: TypeAlias = wp.types.vector(12, Real)  # type: ignore[valid-type]
ALBEDO, ROUGHNESS, METALLIC, SPECULAR, EMISSION, NORMAL = 0, 3, 4, 5, 6, 9


@wp.struct
class Thing:
    kind: int
    deferred: int  # Whether torch supplies its look
    emits: int
    own_normal: int  # Whether its look holds a normal
    textures: wp.vec2i  # Its range among the world's
    aimed: Real  # The chance per unit of its area that aiming at the emitting faces finds a point


@wp.struct
class Volume:
    field: Field
    headroom: wp.array4d[wp.uint8]  # Of a solid. See `wrender.transport.headroom.empty_cubes`.
    paint: Paint
    gradient: int  # Where its grid's begins in the `Sums`, or -1


@wp.struct
class Mesh:
    tree: Tree
    vertices: wp.array[Vec3]
    faces: wp.array[wp.vec4i]  # Three vertices and the thing
    uv: wp.array[Vec2]
    normals: wp.array[Vec3]  # Zero where shading is flat
    emitters: wp.array[int]  # Faces
    emitter_cdf: wp.array[Real]


@wp.struct
class Sky:
    texels: wp.array2d[Vec4]  # Radiance, and the density of `table` over the map, so that one lookup gives both
    table: Distribution
    turn: Real
    gradient: int


@wp.struct
class World:
    things: wp.array[Thing]
    looks: wp.array[Look]  # What is constant over each thing
    textures: wp.array[Texture]
    volumes: wp.array[Volume]
    mesh: Mesh
    skies: wp.array[Sky]
    lamps: wp.array2d[Vec3]  # Each point light's position and intensity
    coat: wp.array2d[Real]
    emits: int  # Whether any thing does
    looks_gradient: int
    lamps_gradient: int


@wp.struct
class Hit:
    thing: int  # -1 if the ray escaped
    face: int  # -1 in a volume
    weights: Vec2  # Barycentric
    distance: Real  # To the point that is shaded
    interval: int  # Of the flight through a volume
    density: Real  # There


@wp.func
def part(look: Look, column: int) -> Vec3:
    return Vec3(look[column], look[column + 1], look[column + 2])


@wp.func
def shaded_at_samples(world: World, volume: int) -> bool:
    """Only at its sample is an interval known to lie within a sharp shell. Elsewhere the exact place is better."""
    return world.things[volume].kind == SURFACE or world.volumes[volume].field.exponential != 0


@wp.func
def solid_for(world: World, volume: int, direction: Vec3) -> Field:
    """With a clearance that holds only for rays that go this way."""
    way = 4 * int(direction[0] < ZERO) + 2 * int(direction[1] < ZERO) + int(direction[2] < ZERO)
    field = world.volumes[volume].field
    field.clearance = world.volumes[volume].headroom[way]
    return field


@wp.func
def free_of_volumes(world: World, origin: Vec3, direction: Vec3, spread: Real) -> Real:
    """`free_length` for all volumes."""
    free = Real(INFINITY)
    for volume in range(world.volumes.shape[0]):
        free = least(free_length(world.volumes[volume].field, origin, direction, spread), free)
    return free


@wp.func
def intersect(world: World, ray: Segment, free: Real, dice: Dice, pair: int, any_hit: bool) -> tuple[Segment, Hit]:
    """Draw where a ray ends, and cut it off there. It is known to meet no volume before `free`.

    Each volume uses one pair of random numbers.
    """
    cut = ray
    hit = Hit()
    face, distance, weights = cast_ray(world.mesh.tree, ray.origin, ray.direction, INFINITY, any_hit)
    cut.far = distance
    hit.thing = -1
    hit.face = face
    hit.weights = weights
    hit.distance = distance
    if face >= 0:
        hit.thing = world.mesh.faces[face][3]
    for volume in range(wp.where(free < INFINITY, world.volumes.shape[0], 0)):
        u = roll(dice, pair + volume)
        if volume == 0:
            cut.jitter = u[1]
        flight = Flight()
        if is_solid(world.volumes[volume].field):
            flight = fly_to_solid(solid_for(world, volume, ray.direction), volume, cut, free, any_hit)
        else:
            flight = fly(world.volumes[volume].field, volume, cut, free, -wp.log(ONE - u[0]))
        if flight.distance < cut.far:
            cut.far = flight.distance
            hit.thing = volume
            hit.face = -1
            hit.distance = wp.where(shaded_at_samples(world, volume), flight.sampled, flight.distance)
            hit.interval = flight.interval
            hit.density = flight.density
    return cut, hit


@wp.func
def transmittance(world: World, ray: Segment) -> Real:
    face, _distance, _weights = cast_ray(world.mesh.tree, ray.origin, ray.direction, ray.far, True)
    if face >= 0:
        return ZERO
    depth = Real(0.0)
    for volume in range(world.volumes.shape[0]):
        if is_solid(world.volumes[volume].field):
            depth += fly_to_solid(solid_for(world, volume, ray.direction), volume, ray, ZERO, True).depth
        else:
            depth += fly(world.volumes[volume].field, volume, ray, ZERO, Real(OPAQUE_DEPTH) - depth).depth
        if depth >= Real(OPAQUE_DEPTH):
            return ZERO
    if depth == ZERO:
        return ONE
    return wp.exp(-depth)
