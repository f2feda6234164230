"""The path tracer; one thread per path, or per run of one beam's paths.

A thread follows its path to the end, unless it meets a thing whose material only torch can evaluate. Then it leaves
the path in the queue, and a later launch takes it up again. For a gradient, it notes each vertex on a tape.
"""

from typing import TypeAlias

import warp as wp

from .aiming import Aim, aim_from, arrived, emission_share, lamp_of, light_count, sky_light
from .disney import Material, tinted
from .fast import FUSED, most
from .flights import Segment
from .precision import HALF, INFINITY, ONE, ZERO, Real, Vec2, Vec3
from .scattering import Scatterer, facing, make_scatterer, material_of, sample_scatter, scatter_pdf, scatter_terms
from .sobol import Dice, U, make_dice, roll
from .surfaces import Point, leaving, look_at, point_at
from .world import EMISSION, GLOW, SURFACE, Hit, Look, World, free_of_volumes, intersect, part, transmittance

wp.set_module_options(FUSED)

BLOCK = 64  # Paths that a lane takes at a time
TILE_BITS = 12  # So many bits of a beam's number share one Sobol sequence.
CERTAIN_BOUNCES = 1  # Russian roulette starts after these.
SURVIVAL = 4.0  # A path whose throughput is 1 / this survives.
LEAST_SURVIVAL = 0.05  # A black surface passes no light, but it is owed a gradient.
SHARED_SAMPLES = 3  # From so many in a run on, it pays to find the empty space before them once.
WIDEST_BEAM = Real(0.1)  # For that; as the sine of the angle from its middle
DONE, ARRIVED = -1, -2  # In the queue. Other values are the thing whose look the path waits for.

# The columns of `wrender.transport.layers`; then, for a path that first ended in a volume, its colour again and a one
Row: TypeAlias = wp.types.vector(17, Real)  # type: ignore[valid-type]
SEEN_ALPHA, SEEN_DEPTH, SEEN_NORMAL, SEEN_ALBEDO, SEEN_ROUGHNESS, SEEN_METALLIC = 3, 4, 5, 8, 11, 12
VOLUME_RGB, IN_VOLUME = 13, 16


@wp.struct
class Beams:
    """See `wrender.model.beams.Beams`."""

    frames: wp.array2d[Vec3]
    numbers: wp.array[wp.int64]


@wp.struct
class Job:
    """Path i is sample `first_sample + i % samples` of beam `first_beam + i // samples`.

    Only without a tape and a queue may `run` be more than one. A thread then sums so many paths into one row.
    """

    count: int  # Of rows
    run: int
    lanes: int
    first_beam: int
    first_sample: int
    samples: int
    sample_bits: int  # Enough for all samples of a beam
    seed: U
    bounces: int
    show_sky: int
    all_lobes: int
    tape_misses: int  # Whether a ray from the camera that meets nothing may be owed a gradient
    resume: int


@wp.struct
class Path:
    ray: Segment
    hit: Hit
    throughput: Vec3
    pdf: Real  # Of the ray's direction; zero for the camera's
    depth: int


@wp.struct
class Queue:
    paths: wp.array[Path]
    states: wp.array[int]
    questions: wp.array2d[Vec3]  # The position and the ray's direction
    depths: wp.array[int]
    answers: wp.array[Look]


@wp.struct
class Link:
    """Light that arrives along one direction is sent on with `tinted(albedo, terms) * scale`."""

    terms: Vec2
    scale: Real


@wp.struct
class Vertex:
    path: Path
    emitted: Vec3  # By the thing or the sky, times its share
    share: Real
    look: Look
    point: Point
    aim: Aim
    shadow: Segment
    aimed: Link
    bounced: Link


@wp.struct
class Tape:
    vertices: wp.array2d[Vertex]  # By depth and path
    lengths: wp.array[int]


@wp.func
def path_index(job: Job, lane: int, place: int) -> int:
    """Lanes take turns, so that each CPU thread gets as many cheap paths as dear ones."""
    return ((place // BLOCK) * job.lanes + lane) * BLOCK + place % BLOCK


@wp.func
def dice_of_sample(job: Job, beams: Beams, beam: int, sample: int) -> Dice:
    """Neighbouring beams go on with one sequence, so that their samples are stratified together too."""
    number = beams.numbers[beam]
    in_tile = U(number) & U((1 << TILE_BITS) - 1)
    index = (in_tile << U(job.sample_bits)) | U(job.first_sample + sample)
    return make_dice(job.seed, U(number >> wp.int64(TILE_BITS)), index)


@wp.func
def dice_for(job: Job, beams: Beams, i: int) -> Dice:
    return dice_of_sample(job, beams, job.first_beam + i // job.samples, i % job.samples)


@wp.func
def begin_path(beams: Beams, beam: int, u: Vec2) -> Path:
    path = Path()
    ray = Segment()
    ray.origin = beams.frames[beam, 0]
    ray.direction = wp.normalize(beams.frames[beam, 1] + beams.frames[beam, 2] * u[0] + beams.frames[beam, 3] * u[1])
    ray.source = -1
    path.ray = ray
    path.throughput = Vec3(ONE)
    return path


@wp.func
def with_part(row: Row, column: int, value: Vec3) -> Row:
    changed = row
    for channel in range(3):
        changed[column + channel] = value[channel]
    return changed


@wp.func
def row_part(row: Row, column: int) -> Vec3:
    return Vec3(row[column], row[column + 1], row[column + 2])


@wp.func
def surface_row(kind: int, m: Material, normal: Vec3, distance: Real) -> Row:
    """What the layers other than the colour show of a path's first vertex."""
    row = with_part(with_part(Row(), SEEN_NORMAL, normal), SEEN_ALBEDO, m.albedo)
    row[SEEN_ALPHA] = ONE
    row[SEEN_DEPTH] = distance
    if kind == SURFACE:
        row[SEEN_ROUGHNESS] = m.roughness
        row[SEEN_METALLIC] = m.metallic
    return row


@wp.func
def passed(albedo: Vec3, link: Link) -> Vec3:
    return tinted(albedo, link.terms) * link.scale


@wp.func
def aimed_link(world: World, s: Scatterer, aim: Aim, shadow: Segment) -> tuple[Aim, Link]:
    reached = aim
    link = Link()
    pdf = scatter_pdf(s, aim.direction)
    if pdf > ZERO:
        through = transmittance(world, shadow)
        if through > ZERO:
            reached = arrived(world, aim)
            if reached.pdf > ZERO:
                link.terms = scatter_terms(world.coat, s, aim.direction, pdf)
                link.scale = through / (reached.pdf + wp.where(lamp_of(world, aim) < 0, pdf, ZERO))
    return reached, link


@wp.func
def from_skies(world: World, path: Path) -> Vec3:
    """An escaped ray's share of their light."""
    total = Vec3()
    for sky in range(world.skies.shape[0]):
        _uv, radiance, share = sky_light(world, sky, path.ray.direction, path.pdf)
        total += radiance * share
    return total


@wp.func(inline=True)  # A call would copy the structs.
def follow(
    world: World, job: Job, queue: Queue, tape: Tape, i: int, dice: Dice, start: Path, free: Real, so_far: Row
) -> Row:
    """The row of path i, once it has ended or must wait. Its first ray meets no volume before `free`."""
    state = int(DONE)
    if job.resume != 0:
        state = queue.states[i]
    path = start
    row = so_far
    rgb = row_part(row, 0)
    taping = tape.lengths.shape[0] > 0

    while True:
        pair = 1 + path.depth * (3 + world.volumes.shape[0])
        last = path.depth == job.bounces and path.depth > 0
        if state == DONE:
            skipped = wp.where(path.depth == 0, free, ZERO)
            ray, hit = intersect(world, path.ray, skipped, dice, pair + 3, last and world.emits == 0)
            path.ray = ray
            path.hit = hit
        v = Vertex()
        v.path = path
        onward = path
        index = path.hit.thing
        if index < 0:
            if path.depth > 0 or job.show_sky != 0:
                v.emitted = from_skies(world, path)
        elif not last or world.things[index].emits != 0:
            thing = world.things[index]
            look = world.looks[index]
            if thing.deferred != 0:
                if state < 0:
                    state = index
                    queue.paths[i] = path
                    queue.questions[i, 0] = path.ray.origin + path.ray.direction * path.hit.distance
                    queue.questions[i, 1] = path.ray.direction
                    queue.depths[i] = path.depth
                    break
                look = queue.answers[i]
            v.look = look_at(world, path.ray, path.hit, look)
            v.point = point_at(world, path.ray, path.hit, v.look, thing.kind == SURFACE or path.depth == 0)
            m = material_of(v.look)
            if thing.emits != 0:
                v.share = emission_share(world, path.ray, path.hit, path.pdf)
                v.emitted = part(v.look, EMISSION) * v.share
            if path.depth == 0:
                row = surface_row(thing.kind, m, v.point.normal, path.hit.distance)
                row[IN_VOLUME] = wp.where(path.hit.face < 0, ONE, ZERO)

            if thing.kind != GLOW and path.depth < job.bounces:
                wo = -path.ray.direction
                n = facing(v.point.normal, wo, v.point.least_cosine)
                s = make_scatterer(world.coat, thing.kind, m, n, wo, job.all_lobes != 0)
                away = leaving(world, path.hit, v.point)
                spare = Vec2()  # For roulette and the shadow ray's jitter
                if path.depth >= CERTAIN_BOUNCES or world.volumes.shape[0] > 0:
                    spare = roll(dice, pair + 2)
                if light_count(world) > 0:
                    v.aim = aim_from(world, away.origin, roll(dice, pair))
                    v.shadow = Segment(away.origin, v.aim.direction, v.aim.distance, spare[1], away.shield, away.source)
                    aim, aimed = aimed_link(world, s, v.aim, v.shadow)
                    v.aim = aim
                    v.aimed = aimed
                    rgb += wp.cw_mul(path.throughput, wp.cw_mul(passed(m.albedo, v.aimed), v.aim.radiance))

                away.direction = wp.normalize(sample_scatter(s, roll(dice, pair + 1)))
                pdf = scatter_pdf(s, away.direction)
                if pdf > ZERO:
                    terms = scatter_terms(world.coat, s, away.direction, pdf)
                    throughput = wp.cw_mul(path.throughput, tinted(m.albedo, terms)) / pdf
                    survival = Real(1.0)
                    if path.depth >= CERTAIN_BOUNCES:
                        survival = wp.clamp(Real(SURVIVAL) * wp.max(throughput), Real(LEAST_SURVIVAL), ONE)
                    if spare[0] < survival:
                        v.bounced = Link(terms, ONE / (pdf * survival))
                        onward = Path(away, Hit(), throughput / survival, pdf, path.depth + 1)

        rgb += wp.cw_mul(path.throughput, v.emitted)
        state = DONE
        if taping:
            kept = index >= 0 or path.depth > 0 or job.tape_misses != 0
            tape.lengths[i] = path.depth + wp.where(kept, 1, 0)
            if kept:
                tape.vertices[path.depth, i] = v
        if onward.depth == path.depth:
            break
        path = onward

    if queue.states.shape[0] > 0:
        queue.states[i] = state
    return with_part(with_part(row, 0, rgb), VOLUME_RGB, rgb * row[IN_VOLUME])


@wp.func
def free_ahead(world: World, beams: Beams, beam: int) -> Real:
    """A distance before which none of a beam's rays meets a volume."""
    across = beams.frames[beam, 2]
    down = beams.frames[beam, 3]
    middle = beams.frames[beam, 1] + (across + down) * HALF
    sine = HALF * wp.sqrt(most(wp.length_sq(across + down), wp.length_sq(across - down)) / wp.length_sq(middle))
    if not sine < WIDEST_BEAM:
        return ZERO
    return free_of_volumes(world, beams.frames[beam, 0], wp.normalize(middle), sine * (ONE + WIDEST_BEAM))


@wp.kernel
def trace(first: int, world: World, job: Job, beams: Beams, queue: Queue, tape: Tape, rows_out: wp.array[Row]) -> None:
    lane, place = wp.tid()
    i = path_index(job, first + lane, place)
    if i >= job.count:
        return
    if job.resume != 0 and queue.states[i] == DONE:
        return
    runs = (job.samples + job.run - 1) // job.run
    beam = job.first_beam + i // runs
    begin = (i % runs) * job.run
    end = wp.min(begin + job.run, job.samples)
    free = Real(0.0)
    if end - begin >= SHARED_SAMPLES:
        free = free_ahead(world, beams, beam)
    if free == INFINITY and world.mesh.faces.shape[0] == 0:
        behind = Vec3()
        for sample in range(begin, wp.where(job.show_sky != 0, end, begin)):
            behind += from_skies(world, begin_path(beams, beam, roll(dice_of_sample(job, beams, beam, sample), 0)))
        rows_out[i] = with_part(Row(), 0, behind)
        return
    total = Row()
    for sample in range(begin, end):
        dice = dice_of_sample(job, beams, beam, sample)
        row = Row()
        path = Path()
        if job.resume != 0:
            path = queue.paths[i]
            row = rows_out[i]
        else:
            path = begin_path(beams, beam, roll(dice, 0))
        total += follow(world, job, queue, tape, i, dice, path, free, row)
    rows_out[i] = total
