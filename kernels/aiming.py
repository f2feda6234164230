"""Aiming at the lights, and the share that is left for rays that find a light by scattering.

Each environment map, each point light, and all emitting faces together are aimed at equally often. They are numbered
in that order.
"""

import warp as wp

from .flights import Segment
from .lights import invert, per_steradian, sample_map, texel_at, to_map
from .precision import BELOW_ONE, INFINITY, ONE, ZERO, Real, Vec2, Vec3
from .surfaces import facet_at, textured
from .world import EMISSION, Hit, World, part

wp.set_module_options({"enable_backward": False})


@wp.struct
class Aim:
    light: int
    direction: Vec3
    distance: Real
    radiance: Vec3  # Or a point light's intensity
    pdf: Real  # Per steradian; for a point light, its chance times the squared distance
    face: int
    place: Vec2  # On the face or the map


@wp.func
def light_count(world: World) -> int:
    return world.skies.shape[0] + world.lamps.shape[0] + wp.min(world.mesh.emitters.shape[0], 1)


@wp.func
def lamp_of(world: World, aim: Aim) -> int:
    """The point light that was aimed at, or -1."""
    lamp = aim.light - world.skies.shape[0]
    return wp.where(lamp >= 0 and lamp < world.lamps.shape[0], lamp, -1)


@wp.func
def balance_heuristic(pdf: Real, other: Real) -> Real:
    """A density of zero stands for a ray from the camera, which nothing else could have found."""
    if pdf <= ZERO:
        return ONE
    return ONE / (ONE + other / pdf)


@wp.func
def emitter_pdf(world: World, thing: int, distance: Real, cosine: Real) -> Real:
    return world.things[thing].aimed * distance * distance / wp.max(wp.abs(cosine), Real(1e-9))


@wp.func
def aim_from(world: World, origin: Vec3, u: Vec2) -> Aim:
    """`u[0]` picks the light and is then stretched and used again. A sky is not read before `arrived`."""
    aim = Aim()
    count = light_count(world)
    aim.light = wp.min(int(u[0] * Real(count)), count - 1)
    v = Vec2(wp.min(u[0] * Real(count) - Real(aim.light), BELOW_ONE), u[1])
    lamp = lamp_of(world, aim)
    if aim.light < world.skies.shape[0]:
        sky = world.skies[aim.light]
        direction, uv = sample_map(sky.table, sky.turn, v)
        aim.direction = direction
        aim.place = uv
        aim.distance = INFINITY
    elif lamp >= 0:
        aim.distance = wp.length(world.lamps[lamp, 0] - origin)
        aim.direction = wp.normalize(world.lamps[lamp, 0] - origin)
        aim.radiance = world.lamps[lamp, 1]
        aim.pdf = aim.distance * aim.distance
    else:
        index, rest = invert(world.mesh.emitter_cdf, v[0])
        aim.face = world.mesh.emitters[index]
        aim.place = Vec2(ONE - v[1], v[1]) * wp.sqrt(rest)
        facet = facet_at(world.mesh, aim.face, aim.place, origin)
        thing = world.mesh.faces[aim.face][3]
        distance = wp.length(facet.position - origin)
        aim.direction = wp.normalize(facet.position - origin)
        aim.distance = distance * Real(0.9999)
        aim.radiance = part(textured(world, thing, aim.face, aim.place, world.looks[thing]), EMISSION)
        aim.pdf = emitter_pdf(world, thing, distance, wp.dot(facet.normal, aim.direction))
    aim.pdf = aim.pdf / Real(count)
    return aim


@wp.func
def arrived(world: World, aim: Aim) -> Aim:
    """With a sky's radiance and density, which are slow to fetch and needed only if nothing is in the way."""
    whole = aim
    if aim.light < world.skies.shape[0]:
        texel = texel_at(world.skies[aim.light].texels, aim.place)
        whole.radiance = Vec3(texel[0], texel[1], texel[2])
        whole.pdf = per_steradian(texel[3], aim.direction) / Real(light_count(world))
    return whole


@wp.func
def sky_light(world: World, index: int, direction: Vec3, pdf: Real) -> tuple[Vec2, Vec3, Real]:
    """Where on a map a ray escaped to, the radiance there, and the ray's share of it."""
    sky = world.skies[index]
    uv = to_map(direction, sky.turn)
    texel = texel_at(sky.texels, uv)
    share = Real(1.0)
    if pdf > ZERO:
        share = balance_heuristic(pdf * Real(light_count(world)), per_steradian(texel[3], direction))
    return uv, Vec3(texel[0], texel[1], texel[2]), share


@wp.func
def emission_share(world: World, ray: Segment, hit: Hit, pdf: Real) -> Real:
    if world.things[hit.thing].aimed == ZERO:
        return ONE
    facet = facet_at(world.mesh, hit.face, hit.weights, ray.origin)
    aimed = emitter_pdf(world, hit.thing, hit.distance, wp.dot(facet.normal, ray.direction))
    return balance_heuristic(pdf, aimed / Real(light_count(world)))
