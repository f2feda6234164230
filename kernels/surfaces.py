"""The point at which a ray ended: its place, normal and material."""

import warp as wp

from .density import density_at, level_slope, to_cube
from .flights import Segment, shield_at
from .marching import outside_shell
from .paints import paint_at
from .precision import ONE, ZERO, Real, Vec2, Vec3, Vec4
from .solids import is_solid, solid_slope
from .textures import Taps, Texture, fetch, image_taps
from .world import NORMAL, SPECULAR, SURFACE, Hit, Look, Mesh, World, part

wp.set_module_options({"enable_backward": False})

LEAST_COSINE = 0.02  # Between a shading normal and the viewer
ROUNDING = 1e-6  # Relative; several times the error of a point on a face in single precision
FLAT = 1e-30  # The squared length below which a vector gives no direction


@wp.struct
class Facet:
    position: Vec3  # Just clear of the face, on the side of `normal`
    normal: Vec3  # Geometric


@wp.func
def facet_at(mesh: Mesh, face: int, weights: Vec2, viewer: Vec3) -> Facet:
    """A point of a face, on the side that the point `viewer` sees."""
    corners = mesh.faces[face]
    p = mesh.vertices[corners[0]]
    e1 = mesh.vertices[corners[1]] - p
    e2 = mesh.vertices[corners[2]] - p
    size = wp.max(wp.abs(e1) + wp.abs(e2))
    normal = wp.normalize(wp.cross(e1 / size, e2 / size))
    position = p + e1 * weights[0] + e2 * weights[1]
    normal *= wp.sign(wp.dot(normal, viewer - position))
    return Facet(position + normal * (Real(ROUNDING) * (wp.dot(wp.abs(normal), wp.abs(p)) + size + size)), normal)


@wp.func
def taps_on(mesh: Mesh, texture: Texture, face: int, weights: Vec2) -> Taps:
    corners = mesh.faces[face]
    first = ONE - weights[0] - weights[1]
    if texture.height == 0:
        rows = wp.vec4i(corners[0], corners[1], corners[2], corners[0]) - wp.vec4i(texture.first_vertex)
        return Taps(rows, Vec4(first, weights[0], weights[1], ZERO))
    uv = mesh.uv[corners[0]] * first + mesh.uv[corners[1]] * weights[0] + mesh.uv[corners[2]] * weights[1]
    return image_taps(texture, uv)


@wp.func
def textured(world: World, thing: int, face: int, weights: Vec2, plain: Look) -> Look:
    """A look with the thing's textures filled in."""
    look = plain
    owned = world.things[thing].textures
    for index in range(owned[0], owned[1]):
        texture = world.textures[index]
        value = fetch(texture, taps_on(world.mesh, texture, face, weights))
        for channel in range(texture.columns):
            look[texture.column + channel] = value[channel]
    return look


@wp.func
def look_at(world: World, ray: Segment, hit: Hit, plain: Look) -> Look:
    """A look with all that a kernel can read filled in."""
    if hit.face >= 0:
        return textured(world, hit.thing, hit.face, hit.weights, plain)
    look = plain
    if world.volumes[hit.thing].paint.levels.shape[0] > 0:
        values = paint_at(world.volumes[hit.thing].paint, ray.origin + ray.direction * hit.distance)
        for column in range(5):
            look[column] = values[column]
        look[SPECULAR] = ONE
    return look


@wp.func
def smooth_normal(mesh: Mesh, hit: Hit, geometric: Vec3) -> Vec3:
    """The interpolated normal on the side of `geometric`."""
    corners = mesh.faces[hit.face]
    normal = Vec3()
    if mesh.normals.shape[0] > 0:
        normal = mesh.normals[corners[0]] * (ONE - hit.weights[0] - hit.weights[1])
        normal += mesh.normals[corners[1]] * hit.weights[0] + mesh.normals[corners[2]] * hit.weights[1]
    if wp.length_sq(normal) < Real(FLAT):
        return geometric
    return wp.normalize(normal) * wp.sign(wp.dot(normal, geometric))


@wp.func
def map_axes(mesh: Mesh, face: int, normal: Vec3) -> tuple[Vec3, Vec3]:
    """The unit directions, at right angles to `normal`, in which an image's right and top lie on a face."""
    corners = mesh.faces[face]
    e1 = mesh.vertices[corners[1]] - mesh.vertices[corners[0]]
    e2 = mesh.vertices[corners[2]] - mesh.vertices[corners[0]]
    d1 = mesh.uv[corners[1]] - mesh.uv[corners[0]]
    d2 = mesh.uv[corners[2]] - mesh.uv[corners[0]]
    winding = wp.sign(d1[0] * d2[1] - d1[1] * d2[0])
    right = (e1 * d2[1] - e2 * d1[1]) * winding
    right = wp.normalize(right - normal * wp.dot(right, normal))
    top = wp.cross(normal, right)
    return right, top * wp.sign(wp.dot(top, (e1 * d2[0] - e2 * d1[0]) * winding))


@wp.struct
class Point:
    position: Vec3
    normal: Vec3  # Of unit length, but not yet turned to the viewer
    length: Real  # Of the vector that gave the normal; zero if there was none, and the normal faces the ray
    least_cosine: Real


@wp.func
def point_at(world: World, ray: Segment, hit: Hit, look: Look, needs_normal: bool) -> Point:
    point = Point()
    vector = Vec3()
    if hit.face >= 0:
        facet = facet_at(world.mesh, hit.face, hit.weights, ray.origin)
        point.position = facet.position
        point.least_cosine = wp.min(Real(LEAST_COSINE), -wp.dot(facet.normal, ray.direction))
        vector = smooth_normal(world.mesh, hit, facet.normal)
        if world.things[hit.thing].own_normal != 0:
            right, top = map_axes(world.mesh, hit.face, vector)
            vector = right * look[NORMAL] + top * look[NORMAL + 1] + vector * look[NORMAL + 2]
    else:
        point.position = ray.origin + ray.direction * hit.distance
        point.least_cosine = Real(LEAST_COSINE)
        if world.things[hit.thing].own_normal != 0:
            vector = part(look, NORMAL)
        elif needs_normal:
            field = world.volumes[hit.thing].field
            if is_solid(field):
                vector = -solid_slope(field, point.position)
            else:
                vector = -level_slope(field, to_cube(field, point.position))
    point.normal = -ray.direction
    if wp.length_sq(vector) > Real(FLAT):
        point.length = wp.length(vector)
        point.normal = vector / point.length
    return point


@wp.func
def leaving(world: World, hit: Hit, point: Point) -> Segment:
    """A ray from a point that is not shadowed by the point's own surface. It has no direction yet."""
    ray = Segment()
    ray.origin = point.position
    ray.source = -1
    if hit.face < 0 and world.things[hit.thing].kind == SURFACE:
        field = world.volumes[hit.thing].field
        if field.exponential != 0:  # A fitted shell, which is rough, and was fitted with rays that start above it
            ray.origin = outside_shell(field, point.position, point.normal)
        else:
            ray.source = hit.thing
            ray.shield = shield_at(field, density_at(field, point.position))
    return ray
