"""The gradient of taped paths; one thread per path, which walks from the path's end to its start.

Directions, their densities, the heuristic's shares and Russian roulette are constants, so the gradients for
materials and lights are unbiased.

Density at a point dims what lies behind it and adds what the point itself sends: dL/dσ = T (S - L_behind). The
second term is found all along each segment. The first is found where a path collides, which it does with density
T σ, and never where σ is zero. So each path also starts a *probe*: a second path from a point that is drawn evenly
along the first. The two are weighed by σ / (σ + c) and c / (σ + c). A baseline is taken off both terms, which leaves
their mean as it is and removes most of their noise.
"""

import warp as wp

from .aiming import lamp_of, sky_light
from .density import diagonal, to_cube
from .disney import Material
from .fast import FUSED
from .flights import Segment, begin_flight
from .flights_adjoint import add_slope_to_grid, density_in, end_gradient, pull_crossing
from .lights import footprint
from .paths import (
    ARRIVED,
    DONE,
    SEEN_ALBEDO,
    SEEN_DEPTH,
    SEEN_METALLIC,
    SEEN_NORMAL,
    SEEN_ROUGHNESS,
    Beams,
    Job,
    Link,
    Path,
    Queue,
    Row,
    Tape,
    Vertex,
    dice_for,
    passed,
    path_index,
    row_part,
    surface_row,
)
from .precision import BELOW_ONE, ONE, TWO, ZERO, Real, Vec2, Vec3
from .scattering import facing, material_of, response
from .sobol import roll
from .sums import Crossing, Sums, add_taps, add_vector
from .surfaces import facet_at, map_axes, smooth_normal, taps_on
from .textures import bilinear
from .world import (
    ALBEDO,
    EMISSION,
    METALLIC,
    NORMAL,
    ROUGHNESS,
    SPECULAR,
    SURFACE,
    Hit,
    Look,
    World,
    shaded_at_samples,
)

wp.set_module_options(FUSED)

PROBED = 4.0  # c, as an optical depth along a volume's diagonal


@wp.struct
class Probe:
    ray: Segment
    volume: int  # -1 if the path met none that needs a gradient
    interval: int
    weight: Real
    baseline: Real


@wp.struct
class Pull:
    """What comes in, and what goes out. An empty array is not wanted."""

    d_rows: wp.array[Row]  # Of each beam
    baseline: wp.array[Row]  # One row, which is typical of a collision
    moving_lamps: int
    expected: wp.array[Real]  # Of each beam; a baseline for `d_origins`
    nearest: Real  # The least distance that counts for `d_origins`
    sums: Sums
    d_answers: wp.array2d[Look]  # By depth and path
    d_origins: wp.array[Vec3]  # Of each path's first ray, as it turns about the point at which it ends
    probes: wp.array[Probe]


@wp.func
def weighted_response(
    table: wp.array2d[Real], kind: int, m: Material, normal: Vec3, least: Real, wo: Vec3, wi: Vec3, weight: Vec2
) -> Real:
    return wp.dot(response(table, kind, m, facing(normal, wo, least), wo, wi), weight)


@wp.func
def terms_adjoint(albedo: Vec3, link: Link, d_passed: Vec3) -> Vec2:
    return Vec2(wp.dot(d_passed, albedo), d_passed[0] + d_passed[1] + d_passed[2]) * link.scale


@wp.func
def across(vector: Vec3, axis: Vec3) -> Vec3:
    return vector - axis * wp.dot(vector, axis)


@wp.func
def pull_sky(world: World, index: int, uv: Vec2, amount: Vec3, sums_out: Sums) -> None:
    sky = world.skies[index]
    if sky.gradient >= 0:
        at, f = footprint(uv, sky.texels.shape[0], sky.texels.shape[1])
        add_taps(sky.gradient, 3, bilinear(at, f, sky.texels.shape[1]), amount, sums_out)


@wp.func
def pull_look(world: World, thing: int, face: int, weights: Vec2, d_look: Look, sums_out: Sums) -> None:
    if world.looks_gradient >= 0:
        for column in range(0, 12, 3):
            amount = Vec3(d_look[column], d_look[column + 1], d_look[column + 2])
            add_vector(world.looks_gradient + 12 * thing + column, 1, amount, sums_out)
    owned = world.things[thing].textures
    for index in range(owned[0], owned[1]):
        texture = world.textures[index]
        if texture.gradient >= 0:
            amount = Vec3()
            for channel in range(texture.columns):
                amount[channel] = d_look[texture.column + channel]
            add_taps(texture.gradient, texture.channels, taps_on(world.mesh, texture, face, weights), amount, sums_out)


@wp.func
def pull_light(world: World, v: Vertex, d_radiance: Vec3, sums_out: Sums) -> None:
    """For the light that a vertex aimed at."""
    lamp = lamp_of(world, v.aim)
    if v.aim.light < world.skies.shape[0]:
        pull_sky(world, v.aim.light, v.aim.place, d_radiance, sums_out)
    elif lamp < 0:
        d_look = Look()
        for channel in range(3):
            d_look[EMISSION + channel] = d_radiance[channel]
        pull_look(world, world.mesh.faces[v.aim.face][3], v.aim.face, v.aim.place, d_look, sums_out)
    elif world.lamps_gradient >= 0:
        add_vector(world.lamps_gradient + 6 * lamp + 3, 1, d_radiance, sums_out)


@wp.func
def pull_normal(world: World, v: Vertex, d_normal: Vec3, sums_out: Sums) -> Vec3:
    """Returns the gradient of the look's normal. That of a density's slope goes straight to its grid."""
    hit = v.path.hit
    d_vector = across(d_normal, v.point.normal) / v.point.length
    if world.things[hit.thing].own_normal != 0:
        if hit.face < 0:
            return d_vector
        facet = facet_at(world.mesh, hit.face, hit.weights, v.path.ray.origin)
        normal = smooth_normal(world.mesh, hit, facet.normal)
        right, top = map_axes(world.mesh, hit.face, normal)
        return Vec3(wp.dot(right, d_vector), wp.dot(top, d_vector), wp.dot(normal, d_vector))
    if hit.face < 0:
        volume = world.volumes[hit.thing]
        if volume.gradient >= 0:
            point = to_cube(volume.field, v.point.position)
            add_slope_to_grid(volume.field, point, -d_vector, volume.gradient, sums_out)
    return Vec3()


@wp.func
def pull_segment(world: World, ray: Segment, d_depth: Real, hit: Hit, d_collision: Real, sums_out: Sums) -> None:
    """For all grids on a segment. `d_collision` is for the logarithm of the density that the ray ended in."""
    for index in range(world.volumes.shape[0]):
        volume = world.volumes[index]
        if volume.gradient >= 0:
            interval = wp.where(hit.thing == index, hit.interval, -1)
            d_density = d_collision / (hit.density + Real(PROBED) / diagonal(volume.field))
            pull_crossing(world, Crossing(ray, index, d_depth, interval, d_density), sums_out)


@wp.func
def ends_gradient(world: World, ray: Segment, pivot: Real) -> Vec3:
    total = Vec3()
    for index in range(world.volumes.shape[0]):
        total += end_gradient(world.volumes[index].field, index, ray, pivot)
    return total


@wp.func
def baseline_of(job: Job, pull: Pull, d_row: Row, path: Path) -> Real:
    typical = pull.baseline[0]
    if path.depth == 0:
        return wp.dot(d_row, typical)
    if path.depth == job.bounces:
        return ZERO
    return wp.dot(wp.cw_mul(row_part(d_row, 0), path.throughput), row_part(typical, 0))


@wp.kernel
def pull_back(first: int, world: World, job: Job, tape: Tape, pull: Pull) -> None:
    part, place = wp.tid()
    i = path_index(job, first + part, place)
    if i >= job.count or tape.lengths[i] == 0:
        return
    sums = pull.sums
    sums.lane = first + part
    d_row = pull.d_rows[job.first_beam + i // job.samples]
    later = Vec3()  # The radiance that the next vertex sends to this one
    onward = Vec3()  # The direction to it

    for depth in range(tape.lengths[i] - 1, -1, -1):
        v = tape.vertices[depth, i]
        ray = v.path.ray
        hit = v.path.hit
        d_sent = wp.cw_mul(row_part(d_row, 0), v.path.throughput)
        sent = v.emitted
        value = Real(0.0)  # Of the layers other than the colour
        d_wo = Vec3()
        if hit.thing < 0:
            for sky in range(world.skies.shape[0]):
                if world.skies[sky].gradient >= 0 and (depth > 0 or job.show_sky != 0):
                    uv, _radiance, share = sky_light(world, sky, ray.direction, v.path.pdf)
                    pull_sky(world, sky, uv, d_sent * share, sums)
        else:
            kind = world.things[hit.thing].kind
            m = material_of(v.look)
            direct = wp.cw_mul(passed(m.albedo, v.aimed), v.aim.radiance)
            sent += direct + wp.cw_mul(passed(m.albedo, v.bounced), later)
            d_aimed = wp.cw_mul(d_sent, v.aim.radiance)
            d_bounced = wp.cw_mul(d_sent, later)
            d_albedo = d_aimed * (v.aimed.terms[0] * v.aimed.scale) + d_bounced * (v.bounced.terms[0] * v.bounced.scale)
            d_look = Look()
            d_normal = Vec3()
            d_aim = Vec3()
            if job.all_lobes != 0:
                for which in range(wp.where(v.aimed.scale > ZERO, 0, 1), wp.where(v.bounced.scale > ZERO, 2, 1)):
                    weight = wp.where(
                        which == 0,
                        terms_adjoint(m.albedo, v.aimed, d_aimed),
                        terms_adjoint(m.albedo, v.bounced, d_bounced),
                    )
                    wi = wp.where(which == 0, v.aim.direction, onward)
                    _d_table, _d_kind, d_m, d_n, _d_least, d_o, d_i, _d_weight = wp.grad(weighted_response)(
                        world.coat, kind, m, v.point.normal, v.point.least_cosine, -ray.direction, wi, weight
                    )
                    d_look[ROUGHNESS] += d_m.roughness
                    d_look[METALLIC] += d_m.metallic
                    d_look[SPECULAR] += d_m.specular
                    d_normal += d_n
                    d_wo += d_o
                    d_aim = wp.where(which == 0, d_i, d_aim)
            if depth == 0:
                value = wp.dot(d_row, surface_row(kind, m, v.point.normal, hit.distance))
                d_albedo += row_part(d_row, SEEN_ALBEDO)
                d_normal += row_part(d_row, SEEN_NORMAL)
                if kind == SURFACE:
                    d_look[ROUGHNESS] += d_row[SEEN_ROUGHNESS]
                    d_look[METALLIC] += d_row[SEEN_METALLIC]

            d_own = Vec3()
            if v.point.length == ZERO:
                d_wo += d_normal
            elif wp.length_sq(d_normal) > ZERO:
                d_own = pull_normal(world, v, d_normal, sums)
            for channel in range(3):
                d_look[ALBEDO + channel] = d_albedo[channel]
                d_look[EMISSION + channel] = d_sent[channel] * v.share
                d_look[NORMAL + channel] = d_own[channel]
            for column in range(6):
                d_look[column] = wp.where(v.look[column] < ZERO or v.look[column] > ONE, ZERO, d_look[column])
            pull_look(world, hit.thing, hit.face, hit.weights, d_look, sums)
            if pull.d_answers.shape[0] > 0:
                pull.d_answers[depth, i] = d_look

            if v.aimed.scale > ZERO:
                lit = wp.dot(d_sent, direct)
                pull_light(world, v, wp.cw_mul(d_sent, passed(m.albedo, v.aimed)), sums)
                pull_segment(world, v.shadow, -lit, Hit(-1, -1, Vec2(), ZERO, -1, ONE), ZERO, sums)
                lamp = lamp_of(world, v.aim)
                if pull.moving_lamps != 0 and lamp >= 0:
                    d_lamp = (across(d_aim, v.aim.direction) - v.aim.direction * (TWO * lit)) / v.aim.distance
                    d_lamp -= ends_gradient(world, v.shadow, ZERO) * lit
                    add_vector(world.lamps_gradient + 6 * lamp, 1, d_lamp, sums)

        value += wp.dot(d_sent, sent)
        if pull.probes.shape[0] > 0:
            surplus = value - baseline_of(job, pull, d_row, v.path)
            pull_segment(world, ray, -surplus, hit, surplus, sums)
        if depth == 0 and pull.d_origins.shape[0] > 0:
            surplus = value - pull.expected[job.first_beam + i // job.samples]
            d_origin = -ends_gradient(world, ray, hit.distance) * surplus
            if hit.thing >= 0:
                d_origin += across(d_wo, ray.direction) / wp.max(hit.distance, pull.nearest)
                # A camera that advances also swallows the smoke at its lens.
                swallowed = wp.where(hit.distance < pull.nearest, surplus / pull.nearest, ZERO)
                d_origin -= ray.direction * (d_row[SEEN_DEPTH] + swallowed)
            pull.d_origins[i] = d_origin
        later = sent
        onward = ray.direction


@wp.kernel
def first_rays(first: int, tape: Tape, directions_out: wp.array[Vec3], distances_out: wp.array[Real]) -> None:
    i = first + wp.tid()
    directions_out[i] = tape.vertices[0, i].path.ray.direction
    distances_out[i] = tape.vertices[0, i].path.hit.distance


@wp.kernel
def start_probes(
    first: int, world: World, job: Job, beams: Beams, tape: Tape, pull: Pull, queue: Queue, rows_out: wp.array[Row]
) -> None:
    """Draw a point evenly from all that a path crossed of the grids that need a gradient, and queue a path there."""
    i = first + wp.tid()
    total = Real(0.0)
    chosen = wp.vec2i(-1, -1)
    u = roll(dice_for(job, beams, i), 0)
    pick = u[0]
    for depth in range(tape.lengths[i]):
        for index in range(world.volumes.shape[0]):
            if world.volumes[index].gradient >= 0:
                walk, reach = begin_flight(world.volumes[index].field, index, tape.vertices[depth, i].path.ray)
                if reach > ZERO:
                    # A reservoir that stretches its number and uses it again
                    total += reach * walk.length
                    chance = reach * walk.length / total
                    if pick < chance:
                        chosen = wp.vec2i(depth, index)
                        pick = pick / chance
                    else:
                        pick = wp.min((pick - chance) / (ONE - chance), BELOW_ONE)
    probe = Probe()
    probe.volume = chosen[1]
    queue.states[i] = wp.where(probe.volume < 0, DONE, ARRIVED)
    rows_out[i] = Row()
    if probe.volume >= 0:
        path = tape.vertices[chosen[0], i].path
        field = world.volumes[probe.volume].field
        walk, reach = begin_flight(field, probe.volume, path.ray)
        probe.ray = path.ray
        probe.interval = wp.min(int(u[1] * reach), walk.count - 1)
        probe.baseline = baseline_of(job, pull, pull.d_rows[job.first_beam + i // job.samples], path)
        c = Real(PROBED) / diagonal(field)
        probe.weight = total * c / (density_in(field, probe.volume, path.ray, walk, probe.interval) + c)
        along = wp.where(shaded_at_samples(world, probe.volume), Real(probe.interval) + path.ray.jitter, u[1] * reach)
        path.hit = Hit(probe.volume, -1, Vec2(), walk.near + along * walk.length, probe.interval, ZERO)
        queue.paths[i] = path
    pull.probes[i] = probe


@wp.kernel
def finish_probes(first: int, world: World, job: Job, pull: Pull, rows: wp.array[Row]) -> None:
    part, place = wp.tid()
    i = path_index(job, first + part, place)
    if i >= job.count:
        return
    probe = pull.probes[i]
    if probe.volume >= 0:
        amount = (wp.dot(pull.d_rows[job.first_beam + i // job.samples], rows[i]) - probe.baseline) * probe.weight
        sums = pull.sums
        sums.lane = first + part
        pull_crossing(world, Crossing(probe.ray, probe.volume, ZERO, probe.interval, amount), sums)
